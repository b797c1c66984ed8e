"""The local stack: Redis, workers and the API."""
