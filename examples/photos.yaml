# The classic first search, for a folder that holds one folder of photos for each class:
#   cnntune run examples/photos.yaml --dataset path/to/photos
name: photos
dataset:
  source: ./photos
  image_size: [64, 64]
model:
  layers:
    - repeat: 2
      layers:
        - type: Conv2D
          filters: {min: 32, max: 128, step: 32, name: filters}
          kernel_size: {values: [2, 3], name: kernel}
          activation: relu
        - {type: MaxPooling2D, pool_size: [2, 2]}
    - {type: Flatten}
    - {type: Dense, units: {min: 32, max: 512, step: 32, name: units}, activation: relu}
training:
  epochs: 6
  optimizer: {type: Adam, learning_rate: {values: [1e-2, 1e-3, 1e-4], name: learning_rate}}
search:
  max_trials: 10
  seed: 0
