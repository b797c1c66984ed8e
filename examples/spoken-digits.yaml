# Audio: WAV clips listed in a manifest, as log-mel spectrograms. The best model takes the waveform itself.
# The clips are the Free Spoken Digit Dataset (github.com/Jakobovski/free-spoken-digit-dataset).
#
#   cnntune run examples/spoken-digits.yaml --dataset path/to/spoken-digits/manifest.csv
name: spoken-digits
dataset:
  source: ./spoken-digits/manifest.csv  # path,label
  audio: {sample_rate: 8000, seconds: 0.8, features: log_mel}
model:
  layers:
    - repeat: {min: 2, max: 3}
      layers:
        - {type: Conv2D, filters: {values: [8, 16, 24]}, kernel_size: 3, padding: same, activation: relu}
        - {type: MaxPooling2D}
    - {type: Flatten}
    - {type: Dropout, rate: {min: 0, max: 0.4, step: 0.2}}
    - {type: Dense, units: {values: [32, 64]}, activation: relu}
training:
  epochs: 6
  optimizer: {type: Adam, learning_rate: {min: 1.0e-3, max: 5.0e-3, log: true}}
search:
  max_trials: 4
  seed: 0
