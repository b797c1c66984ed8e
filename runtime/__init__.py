"""Settings, the queue, the file store and logging."""
