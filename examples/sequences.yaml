# Sequences: one .npy file of shape (time, features) for each sample, of differing lengths.
#
#   python examples/make_sequences.py sequences
#   cnntune run examples/sequences.yaml --dataset sequences
name: sequences
dataset:
  source: ./sequences
  window: 32  # each epoch draws a fresh window from every training sequence
model:
  layers:
    - repeat: {min: 1, max: 2}
      layers:
        - {type: Conv1D, filters: {values: [16, 32]}, kernel_size: {values: [3, 5, 7]}, activation: relu}
        - {type: MaxPooling1D}
    - {type: GlobalAveragePooling1D}
training:
  epochs: 12
  optimizer: {type: Adam, learning_rate: {min: 2.0e-3, max: 1.0e-2, log: true}}
search:
  max_trials: 4
  seed: 0
