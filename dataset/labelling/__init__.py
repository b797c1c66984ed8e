"""Finds each sample's label and side."""
