"""The packed set: writing, opening and splitting it.

`layout` lists its files. An import writes the samples with `writer`, and everything else with `summary.finish`.
`reader` opens the set, and `splits` and `folds` divide it.
"""
