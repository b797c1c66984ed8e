# Audio, split by speaker: the scores say how well the model does on voices that it has never heard.
# The clips are the Free Spoken Digit Dataset (github.com/Jakobovski/free-spoken-digit-dataset).
#
#   cnntune run examples/spoken-digits-by-speaker.yaml --dataset path/to/spoken-digits/manifest-with-speakers.csv
name: spoken-digits-by-speaker
dataset:
  source: ./spoken-digits/manifest-with-speakers.csv  # path,label,speaker
  group_by: speaker
  audio: {sample_rate: 8000, seconds: 0.8, features: log_mel}
model:
  layers:
    - {type: Conv2D, filters: {values: [8, 16]}, kernel_size: 3, padding: same, activation: relu}
    - {type: MaxPooling2D}
    - {type: Conv2D, filters: {values: [16, 32]}, kernel_size: 3, padding: same, activation: relu}
    - {type: MaxPooling2D}
    - {type: Conv2D, filters: {values: [48, 64]}, kernel_size: {values: [3, 5]}, padding: same, activation: relu}
    - {type: GlobalMaxPooling2D}
    - {type: Dropout, rate: {min: 0, max: 0.2, step: 0.1}}
training:
  epochs: 8
  optimizer: {type: Adam, learning_rate: {min: 2.0e-3, max: 6.0e-3, log: true}}
search:
  max_trials: 4
  seed: 0
