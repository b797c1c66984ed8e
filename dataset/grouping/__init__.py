"""Finds the samples that belong together, so that a split keeps them on one side. See `docs/how-to/splits.md`.

`clues` reads candidate groupings from paths, and `subjects` tests which of them gives the patients, speakers or videos.
`copies` finds near copies. Both compare samples by their `sketches`, and give `units`. `arrangement` combines the two,
and mends a split that came with the data. `arranging.arrange_samples` runs all of this for an import.
"""
