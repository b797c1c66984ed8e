"""Reads users' files, packs them once, and opens packed sets.

The path from a source to a packed set, which starts at `importing.import_dataset`:

1. `files.sources.open_source` opens a folder, an archive or a single file as a `Tree`: the files by their paths.
2. `routing.pack_source` tells whether the tree holds arrays, tables of numbers, or a file for each sample.
3. The labels are found, as a `Listing` of each sample's label, side and group.
   - Files: `readings` tries each way to label them and takes one, and `labelling.listing` lists its entries.
   - Arrays: `labelling.arraysets` pairs samples with labels by the arrays' names.
   - Tables: `tabular` tells which columns are which.
4. A module of `decoders` decodes the listed samples and writes them. `Packed` says what it wrote.
   Photos are only checked and kept, by `decoders.keeping`, and `packed.picture_rows` decodes them as they are read.
5. `packed.summary.finish` encodes the labels as `Labels`, has `grouping` find subjects and copies, and writes the
   description. `packed.reader.PackedSet` opens the result.

Every step gets the `ImportContext`, for the options and limits, and to report warnings and skipped files.

A new way in which files carry their labels is a reading: see `readings`. A new archive format is a function in
`files.trees` that fills a `Tree`, called from `files.sources._open_archive`. A new format of arrays is a `StoredArray`,
as in `files.hdf5`, opened by `files.sources.find_arrays`. A new format of tables is read by `files.sheets.Sheet`.
Uploads have no names, so a file that is a whole data set is told by its first bytes, in `files.sources._CONTAINERS`.
"""
