"""Turns files and arrays into samples.

An import packs each kind with `imagesets`, `audio`, `arrays` or `sequences`. For a prediction, `samples` reads one file
in the same way.
"""
