"""Gathers each way in which files can be labelled and split, and takes the one that stands alone."""
