"""Training by a genetic algorithm, in place of gradients."""
