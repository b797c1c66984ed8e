"""The packed set: writing, opening and splitting it."""
