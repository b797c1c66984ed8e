"""The `fast` engine: a model lowered to TensorFlow's own operations, in one traced loop.

`understanding` says which models it takes. `engine` makes a trial's choices, and has a `stepper` take the steps on a
`program`. The program's graph is made of `lowering` for the layers, and `updates` for the optimizer. A backbone's tuned
blocks run on those two as well. `lowering` builds on `kernels`, `normalization`, `gates`, `dropout` and `cropping`.
"""
