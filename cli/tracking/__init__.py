"""`cnntune log`: a search in the forms that experiment trackers read."""
