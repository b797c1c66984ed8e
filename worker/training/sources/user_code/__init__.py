"""Loads users' own Python files, and searches their KerasTuner models."""
