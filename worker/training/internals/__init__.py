"""Every private name of TensorFlow and Keras that training uses, with what each buys.

A new release of either library may change them without notice. `tests/training/test_internals.py` fails if one does.
"""
