# cnntune run examples/evolution.yaml
# A genetic algorithm evolves each trial's weights, with accuracy itself as the fitness.
name: digits-evolution
dataset: builtin:digits
model:
  layers:
    - {type: Flatten}
    - {type: Dense, units: {values: [12, 16]}, activation: relu}
training:
  method: genetic
  epochs: 400  # generations
  genetic:
    population: 100
    mutation_rate: {values: [0.02, 0.05]}
search:
  algorithm: grid
