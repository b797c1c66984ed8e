"""One file for each family of backbones, whose `BACKBONES` go into the catalogue. `parts.py` has what they share.

To add a backbone:

1. In its family's file, write a function that gives its blocks, as `resnet.py` does. A block is a tuple of
   `operations`, whose keys are the names of the tensors in the publisher's `model.safetensors`. Finish with
   `parts.ending_in`, which adds the pooling and the taps.
2. Add a `Backbone` to that file's `BACKBONES`. For a new family, name the file in `catalogue._FAMILIES`.
3. Run `tests/backbones/record.py`, which records the features that the publisher's own code gives.
4. Run `tests/backbones/test_catalogue.py`, which holds Keras and OpenVINO to those features.

A spec can then name it. For a search with no spec to try it, list it in `spec/defaults/backbones.py`. A line in
`worker/search/pretrained/effects.json` tells `auto` how good to expect it to be.
"""
