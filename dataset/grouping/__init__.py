"""Finds what belongs together, so that a split keeps it on one side."""
