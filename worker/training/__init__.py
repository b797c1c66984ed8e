"""Builds and trains Keras models."""
