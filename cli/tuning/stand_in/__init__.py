"""`cnntune.Tuner`: stands in for KerasTuner's tuners, so that a script changes one line."""
