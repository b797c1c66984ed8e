"""One file for each family of backbones, whose `BACKBONES` go into the catalogue. `parts.py` has what they share."""
