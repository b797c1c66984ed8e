"""The `fast` engine: a model lowered to TensorFlow's own operations, in one traced loop."""
