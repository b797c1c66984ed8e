"""The catalogue of pretrained backbones: what each is made of, and where its weights come from.

To add one, start at `families/__init__.py`.
"""
