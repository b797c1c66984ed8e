"""From a search's trials to the model that it delivers."""
