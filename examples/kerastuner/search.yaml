# cnntune run examples/kerastuner/search.yaml
name: digits-kerastuner
dataset: builtin:digits
model:
  hypermodel: builder.py:model_builder
training:
  epochs: 10
  batch_size: {values: [32, 64]}
search:
  max_trials: 8
