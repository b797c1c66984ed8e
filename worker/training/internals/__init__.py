"""Every private name of TensorFlow, Keras and KerasTuner that training uses, with what each buys.

A new release of one of them may change them without notice. `tests/training/test_internals.py` fails if one does.
"""
