"""What a search is. Pydantic and arithmetic only: no I/O, no TensorFlow."""
