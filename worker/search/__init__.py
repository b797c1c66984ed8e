"""Policies: they decide what to train next."""
