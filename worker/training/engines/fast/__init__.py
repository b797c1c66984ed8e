"""The `fast` engine: a model lowered to TensorFlow's own operations, in one traced loop.

`understanding` says which models it takes. `engine` makes a trial's choices, and has a `stepper` take the steps on a
`program`. The program's graph is made of `lowering` and its `kernels` for the layers, and `updates` for the optimizer.
"""
