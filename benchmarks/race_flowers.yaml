# The race's space for small colour photos. race.py supplies the data and the seed.
dataset: {source: data.npz, validation: 0.2, test: 0.15}
model:
  layers:
    - repeat: {min: 2, max: 4}
      layers:
        - {type: Conv2D, filters: {min: 16, max: 96, step: 16}, kernel_size: {values: [3, 5]}, padding: same, activation: relu}
        - {type: MaxPooling2D}
    - one_of:
        flat: [{type: Flatten}]
        pooled: [{type: GlobalAveragePooling2D}]
    - {type: Dense, units: {min: 32, max: 256, step: 32}, activation: relu}
    - {type: Dropout, rate: {min: 0, max: 0.5, step: 0.1}}
training:
  epochs: 15
  batch_size: {values: [16, 32, 64]}
  optimizer: {type: Adam, learning_rate: {min: 1.0e-4, max: 1.0e-2, log: true}}
