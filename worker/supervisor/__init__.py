"""The light half of a worker, and its line to the trainer process."""
