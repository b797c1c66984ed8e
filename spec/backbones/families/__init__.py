"""One file for each family of backbones, whose `BACKBONES` go into the catalogue. `parts.py` has what they share.

To add a backbone:

1. In its family's file, write a function that gives its blocks, as `resnet.py` does. A block is a tuple of
   `operations`, whose keys are the names of the tensors in the publisher's `model.safetensors`. Finish with
   `parts.ending_in`, which adds the pooling and the taps.
2. Add a `Backbone` to that file's `BACKBONES`. For a new family, name the file in `catalogue._FAMILIES`.
3. Run `tests/backbones/record.py`, which records the features that the publisher's own code gives.
4. Run `tests/backbones/test_catalogue.py`, which holds Keras and OpenVINO to those features.
"""
