"""Turns files and arrays into samples."""
