"""Small real pieces of a trainer's work, on made-up data and weights, by which a GPU is checked.

`steps.py` lists them. `cnntune doctor` runs each on the card and on the CPU, and compares the results. Without a card,
`tests/gpu/test_registry.py` looks up a GPU kernel for every operation that they run.
"""
