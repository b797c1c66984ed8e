"""Importing data sets, in child processes."""
