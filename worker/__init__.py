"""A worker: a light supervisor and its warm trainer process."""
