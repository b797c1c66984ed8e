# A long recording, cut into windows. The column `subject` keeps each person on one side of the split.
#
#   python examples/make_sensors.py sensors.csv
#   cnntune run examples/sensors.yaml --dataset sensors.csv
name: sensors
dataset:
  source: ./sensors.csv
  window: 100  # two seconds
model:
  layers:
    - repeat: {min: 1, max: 2}
      layers:
        - {type: Conv1D, filters: {values: [16, 32]}, kernel_size: {values: [5, 9]}, activation: relu}
        - {type: MaxPooling1D}
    - {type: GlobalAveragePooling1D}
training:
  epochs: 10
  optimizer: {type: Adam, learning_rate: {min: 2.0e-3, max: 1.0e-2, log: true}}
search:
  max_trials: 4
  seed: 0
