"""Finds the ways in which a data set's files could be labelled and split, and takes the most certain.

A reading (`reading.Reading`) is one such way: an `Entry` for each file that it labels, a `Certainty`, and the options
by which a user can ask for it. Three modules make readings: `folders`, `filenames` and `tables`. `choice.Readings`
gathers them and takes the most certain. If equally certain ones disagree, it asks the user. `sides` then adds the
split, folds and groups that the chosen reading lacks.

To add a layout, write a function that returns a list of readings, which is empty if the files are not laid out that
way. `folders.folder_readings` is an example. Register it in `choice.Readings._candidates`. Making a reading must report
nothing, since another may be taken: keep faults in its `warnings`, `failures` and `error`.

The other modules serve those three. `places` tells what each folder is. `manifests` finds the tables that list the
files, and `columns`, `headings` and `marks` tell what their columns hold.
"""
