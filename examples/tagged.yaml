# Multi-label: each picture has several tags, which a table lists in one cell.
#
#   python examples/make_tagged.py tagged
#   cnntune run examples/tagged.yaml --dataset tagged
name: tagged
dataset:
  source: ./tagged
model:
  layers:  # the output layer, with a sigmoid for each tag, is added
    - repeat: 2
      layers:
        - {type: Conv2D, filters: {values: [16, 32]}, kernel_size: 3, activation: relu}
        - {type: MaxPooling2D}
    - {type: GlobalMaxPooling2D}
training:
  epochs: 12
  optimizer: {type: Adam, learning_rate: {min: 3.0e-3, max: 1.0e-2, log: true}}
search:
  max_trials: 4
  seed: 0
