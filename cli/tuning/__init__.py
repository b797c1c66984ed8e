"""`cnntune.tune`: a whole search in one call, from a notebook or a script."""
