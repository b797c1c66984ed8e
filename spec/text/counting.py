"""Counts in messages."""


def counted(number: int, one: str, many: str = "") -> str:
    """A number and the words that agree with it. `many` is needed where adding an "s" is not enough.

    >>> counted(1, "sample"), counted(1200, "sample"), counted(1, "file has", "files have")
    ('1 sample', '1,200 samples', '1 file has')
    """
    if number == 1:
        return f"1 {one}"
    return f"{number:,} {many or one + 's'}"
