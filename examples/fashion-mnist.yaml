# Arrays: Fashion-MNIST. Its own test set is kept, and validation is drawn from its training set.
#
#   cnntune run examples/fashion-mnist.yaml                                    # downloads it once
#   cnntune run examples/fashion-mnist.yaml --dataset path/to/the/idx/files    # a folder of IDX files
name: fashion-mnist
dataset: builtin:fashion_mnist
model:
  layers:
    - {type: Conv2D, filters: {values: [8, 16]}, kernel_size: {values: [3, 5]}, activation: relu}
    - {type: MaxPooling2D}
    - {type: Conv2D, filters: {values: [16, 32]}, kernel_size: 3, activation: relu}
    - {type: MaxPooling2D}
    - {type: Flatten}
    - {type: Dense, units: {min: 64, max: 128, step: 32}, activation: relu}
training:
  epochs: 3
  batch_size: 128
  optimizer: {type: Adam, learning_rate: {min: 1.0e-3, max: 6.0e-3, log: true}}
search:
  max_trials: 4
  seed: 0
