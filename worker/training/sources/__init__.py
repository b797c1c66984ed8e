"""Where a trial's Keras model comes from."""
