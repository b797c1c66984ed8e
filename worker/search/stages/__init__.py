"""What `auto` does with the space that photos get when the spec has no model."""
