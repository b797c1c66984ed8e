# A quick search on scikit-learn's 8x8 digits, which need no download:
#   cnntune run examples/digits.yaml
name: digits
dataset: builtin:digits
model:
  layers:
    - repeat: {min: 1, max: 2, name: blocks}
      layers:
        - {type: Conv2D, filters: {values: [16, 32, 64], name: filters}, kernel_size: 3, padding: same, activation: relu}
        - {type: MaxPooling2D}
    - {type: Flatten}
    - {type: Dense, units: {min: 32, max: 128, step: 32, name: units}, activation: relu}
    - {type: Dropout, rate: {min: 0, max: 0.4, step: 0.1, name: dropout}}
training:
  epochs: 20
  optimizer: {type: Adam, learning_rate: {min: 3e-4, max: 2e-2, log: true, name: learning_rate}}
search:
  max_trials: 20
  seed: 0
