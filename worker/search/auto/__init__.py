"""`auto`: trains whatever promises the most gain per second. docs/algorithms.md explains how."""
