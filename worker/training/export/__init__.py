"""The delivered model: writing, scoring and using it."""
