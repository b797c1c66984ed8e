"""Builds and runs pretrained backbones."""
