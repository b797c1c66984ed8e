"""The packed set: writing, opening and splitting it.

`layout` lists its files. An import writes the samples with `writer`, and everything else with `summary.finish`.
`reader` opens the set, and `splits` and `folds` divide it. A set may keep image files in place of samples:
`pictures` says how, `picture_rows` decodes them, and `decoded_cache` shares the result among trainers.
"""
