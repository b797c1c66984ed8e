"""The sections of a spec, as validated classes."""
