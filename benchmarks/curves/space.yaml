# The space of the recorded tables: the race's, with narrower layers. record_curves.py supplies the data.
dataset: {source: data.npz, validation: 0.3, test: 0.05}
model:
  layers:
    - repeat: {min: 1, max: 3}
      layers:
        - {type: Conv2D, filters: {min: 8, max: 48, step: 8}, kernel_size: {values: [3, 5]}, padding: same, activation: relu}
        - {type: MaxPooling2D}
    - one_of:
        flat: [{type: Flatten}]
        pooled: [{type: GlobalAveragePooling2D}]
    - {type: Dense, units: {min: 32, max: 256, step: 32}, activation: relu}
    - {type: Dropout, rate: {min: 0, max: 0.5, step: 0.1}}
training:
  epochs: 12
  batch_size: {values: [16, 32, 64]}
  optimizer: {type: Adam, learning_rate: {min: 1.0e-4, max: 1.0e-2, log: true}}
search: {algorithm: random}
