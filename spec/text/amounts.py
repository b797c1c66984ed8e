"""Writes a regression's values."""

import math

_DIGITS_OF_SPREAD = 4
"""A value gets as many decimals as would show the targets' standard deviation to so many digits."""


def format_amount(value: float, spread: float) -> str:
    """Writes a value with the digits that matter for targets of this standard deviation, whatever their offset.

    >>> format_amount(1000000123.456, 58.0), format_amount(0.123456, 0.2), format_amount(523456.7, 2e5)
    ('1000000123.46', '0.1235', '523457')
    """
    if not (spread > 0 and math.isfinite(value)):
        return f"{value:.7g}"
    decimals = _DIGITS_OF_SPREAD - 1 - math.floor(math.log10(spread))
    return f"{value:.{max(decimals, 0)}f}"
