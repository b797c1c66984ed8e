"""What lies between a packed sample and a network: a spectrogram, windows, or the user's own pipeline."""
