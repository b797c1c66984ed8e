"""The input that the publishers' outputs were recorded for."""

import numpy as np

SIDE = 112


def pictures(side=SIDE):
    """Two pictures of waves and rings, with no symmetry that could hide a swapped axis or a shifted padding."""
    rows, columns, channels, which = np.meshgrid(*(np.arange(size) for size in (side, side, 3, 2)), indexing="ij")
    waves = np.sin(rows * (0.11 + 0.07 * channels) + columns * (0.05 + 0.2 * which))
    rings = np.cos(np.hypot(rows - 30, columns - 70 + 20 * channels) * (0.3 - 0.1 * which))
    return np.moveaxis(np.round(127.5 + 70 * waves + 55 * rings).astype(np.uint8), -1, 0)


def chirp(rate):
    """A second of a rising tone that swells and fades. It stays below 3 kHz."""
    seconds = np.arange(rate) / rate
    swell = np.sin(np.pi * ((seconds - 0.1) / 0.8).clip(0, 1)) ** 2
    return (0.3 * swell * np.sin(2 * np.pi * (200 + 1200 * seconds) * seconds)).astype(np.float32)
