"""Reads a long recording as windows with their times, in constant memory, and leaves out its quiet parts."""
