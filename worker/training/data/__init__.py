"""What a trial reads, as `tf.data` input."""
