"""Reads users' files, packs them once, and opens packed sets."""
