"""The search language: ranges, conditions and the space they make."""
