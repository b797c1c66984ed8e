"""Tells what a source holds, and hands it to the readers for that kind of data."""

from collections.abc import Collection, Set
from contextlib import ExitStack
from pathlib import Path

from cnntune.dataset.context import ImportContext, Listing, Packed
from cnntune.dataset.decoders.arrays import pack_arrays
from cnntune.dataset.files.arrayfiles import Arrays, array_files
from cnntune.dataset.files.builtin import builtin_arrays
from cnntune.dataset.files.kinds import main_kind, sample_kinds
from cnntune.dataset.files.locator import Locator
from cnntune.dataset.files.names import some
from cnntune.dataset.files.sheets import Sheet, is_table
from cnntune.dataset.files.sources import find_arrays, open_source
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.labelling.arraysets import list_arrays, names_labels
from cnntune.dataset.labelling.listing import list_entries
from cnntune.dataset.readings.choice import Readings
from cnntune.dataset.readings.manifests import asked_tables, lists_files
from cnntune.dataset.readings.reading import Reading
from cnntune.dataset.tabular.embedded import Unpacked, unpack_embedded
from cnntune.dataset.tabular.finding import find_tables
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.dataset.tabular.packing import pack_tables
from cnntune.dataset.tabular.roles import states_labels
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind
from cnntune.spec.text.counting import counted

_BUILTIN = "builtin:"
_NOUNS = {"images": "an image", "audio": "an audio file", "sequences": "an .npy file"}
_FEWEST_SAMPLE_FILES = 10
"""Fewer pictures than this, beside tables of numbers, are taken for illustrations."""
_MOST_SIDE_TABLES = 3
"""Up to this many tables can be one for each side. More may be a recording each."""


def pack_source(source: Path | str, context: ImportContext, stack: ExitStack) -> tuple[Listing, Packed]:
    """Writes the samples. What is opened on the way stays open until `stack` closes."""
    if isinstance(source, str) and source.startswith(_BUILTIN):
        return _pack_arrays(array_files(builtin_arrays(source.removeprefix(_BUILTIN), context, stack)), context)
    tree, manifest = open_source(Path(source), context, stack)
    if manifest:
        context.choose(manifest=manifest)
    kinds = sample_kinds(tree)
    masks = _masks(tree, kinds, context)
    readings = _readings(tree, kinds, context, masks)
    has_manifest = bool(context.options.manifest)
    is_in_class_folders = readings.has_class_folders and not has_manifest
    # Folders of .npy files can also be sides that each hold an x and a y.
    may_hold_arrays = not has_manifest and (not is_in_class_folders or main_kind(kinds, kinds) == "sequences")
    arrays = find_arrays(tree, context, stack) if may_hold_arrays else {}

    # The forms of data, from the plainest sign to the weakest.
    if names_labels(arrays):
        return _pack_arrays(arrays, context)
    if not is_in_class_folders and (unpacked := unpack_embedded(tree, context, stack)):
        return _pack_embedded(unpacked, context)
    if _asked_tables_list(tree, kinds, context) and readings.gather():
        return _pack_files(tree, kinds, readings.choose(), context, masks)
    if arrays:
        return _pack_arrays(arrays, context)
    if (len(kinds) < _FEWEST_SAMPLE_FILES or has_manifest) and (packed := _pack_tables(tree, context)):
        return packed
    if not kinds and not has_manifest:
        raise InputError(_nothing_found(tree))
    # No reading is more than a hint, so choosing one will usually ask the user, or say what is missing.
    readings.gather()
    return _pack_files(tree, kinds, readings.choose(), context, masks)


def _masks(tree: Tree, kinds: dict[str, Kind], context: ImportContext) -> Set[str]:
    """The pictures that are segmentation masks, and so no samples."""
    pictures = [path for path, kind in kinds.items() if kind == "images"]
    if not pictures:
        return set()
    from cnntune.dataset.decoders.masks import find_masks

    return find_masks(tree, pictures, context.limits, whole_folders=context.options.labels_from != "folders")


def _readings(tree: Tree, kinds: dict[str, Kind], context: ImportContext, masks: Set[str] = frozenset()) -> Readings:
    """Folders and names label no mask. A table may, if it lists one as a sample."""
    kind = main_kind(kinds, kinds)
    return Readings(tree, list(kinds), [path for path in kinds if kinds[path] == kind and path not in masks], context)


def _asked_tables_list(tree: Tree, files: Collection[str], context: ImportContext) -> bool:
    """Whether every table that the spec names lists these files. True if it names none."""
    sheets = (
        Sheet(name, tree.files[name], context.options.encoding, context.limits) for name in asked_tables(tree, context)
    )
    return all(lists_files(sheet, Locator(dict.fromkeys(files))) for sheet in sheets)


def _pack_arrays(arrays: Arrays, context: ImportContext) -> tuple[Listing, Packed]:
    parts, listing = list_arrays(arrays, context)
    return listing, pack_arrays(parts, listing, context)


def _pack_embedded(unpacked: Unpacked, context: ImportContext) -> tuple[Listing, Packed]:
    """Packs the pictures or sounds inside Parquet or Arrow tables, which `unpacked` shows as files with a manifest.

    The user has never seen that manifest, so all messages name the tables in its place.
    """
    given = context.options
    context.choose(manifest=unpacked.manifest, encoding=None)
    readings = _readings(unpacked.tree, unpacked.kinds, context)
    try:
        readings.gather()
        reading = readings.choose()
    except InputError as error:
        fault = error.faults[0]
        message = fault.message.replace(unpacked.manifest, unpacked.tables)
        raise type(error)(message, fault.field, choices=fault.choices) from None
    reading.entries = [entry._replace(table="") for entry in reading.entries]
    reading.origin = f"{reading.origin.rpartition(' of ')[0]} of {unpacked.tables}"
    if reading.split_origin == "the column split":
        reading.split_origin = "the files' names"
    reading.class_order = unpacked.class_order.get("".join(reading.headings), [])
    context.warnings[:] = [warning.replace(unpacked.manifest, unpacked.tables) for warning in context.warnings]
    listing, packed = _pack_files(unpacked.tree, unpacked.kinds, reading, context)
    listing.file_names = []
    if unpacked.file_names:
        listing.file_names = [unpacked.file_names[path] for path in listing.paths]
    context.choose(manifest=given.manifest, encoding=given.encoding)
    return listing, packed


def _pack_tables(tree: Tree, context: ImportContext) -> tuple[Listing, Packed] | None:
    """Packs tables of numbers, or returns None if there are none to use.

    The labels are in the tables, unless each table is one recording with a label of its own.
    """
    options = context.options
    table_names = [name for name in tree.files if is_table(name)]
    if options.manifest and not _asked_tables_list(tree, table_names, context):
        # The spec names the tables of samples themselves.
        tables = find_tables(tree, context, asked_tables(tree, context))
        return pack_tables(tables, None, context) if tables else None
    tables = find_tables(tree, context, [])
    if reading := _reading_of_recordings(tree, tables, context):
        labelled = {entry.path for entry in reading.entries}
        return pack_tables([table for table in tables if table.name in labelled], reading, context)
    if tables and not options.manifest:
        return pack_tables(tables, None, context)
    return None


def _reading_of_recordings(tree: Tree, tables: list[NumberTable], context: ImportContext) -> Reading | None:
    """Labels whole tables by their folders, their names or a manifest. None if the labels are inside the tables."""
    options = context.options
    if len(tables) <= _MOST_SIDE_TABLES:
        return None
    is_asked_for = options.manifest or options.labels_from
    if not is_asked_for and sum(map(states_labels, tables)) * 2 >= len(tables):
        return None
    usual_width = len(tables[len(tables) // 2].header)
    names = [table.name for table in tables if len(table.header) == usual_width]
    readings = Readings(tree, names, names, context)
    is_labelled = readings.gather()
    names_own_column = options.label_column and not readings.has_tables
    if not options.labels_from and (not is_labelled or names_own_column):
        return None
    reading = readings.choose()
    _report_unlabelled(tree, dict.fromkeys(names, "sequences"), reading, context)
    return reading


def _pack_files(
    tree: Tree, kinds: dict[str, Kind], reading: Reading, context: ImportContext, masks: Set[str] = frozenset()
) -> tuple[Listing, Packed]:
    """Decodes the files that `reading` labels. Only the decoder of their kind is imported, which saves time."""
    if not context.options.manifest:
        _report_unlabelled(tree, kinds, reading, context, masks)
    # The order of a table's rows changes neither the packed set nor its split.
    order = {path: index for index, path in enumerate(kinds)}
    reading.entries.sort(key=lambda entry: order[entry.path])
    listing = list_entries(reading, context)
    listing.file_names = listing.paths
    kind = main_kind(kinds, listing.paths)
    if kind == "audio":
        from cnntune.dataset.decoders.audio import pack_audio

        return listing, pack_audio(tree, listing, context)
    if kind == "sequences":
        from cnntune.dataset.decoders.sequences import pack_sequences

        return listing, pack_sequences(tree, listing, context)
    from cnntune.dataset.decoders.imagesets import pack_images

    unlabelled = []
    if context.options.unlabelled:
        others = kinds.keys() - set(listing.paths) - masks
        unlabelled = sorted(name for name in others if kinds[name] == "images")
    return listing, pack_images(tree, listing, context, unlabelled)


def _report_unlabelled(
    tree: Tree, kinds: dict[str, Kind], reading: Reading, context: ImportContext, masks: Set[str] = frozenset()
) -> None:
    """Reports each file that `reading` leaves out, with the reason."""
    labelled = {entry.path for entry in reading.entries}
    kind = main_kind(kinds, labelled)
    is_by_folder = "folders" in str(reading.options.get("labels_from"))
    if unused_masks := sorted(masks - labelled):
        for name in unused_masks:
            context.skip(name, "it is a mask")
        found = counted(len(unused_masks), "file is a mask", "files are masks")
        context.warnings.append(f"{found}, and will be left out: {some(unused_masks, 2)}.")
    unlabelled = [name for name in kinds if kinds[name] == kind and name not in labelled and name not in masks]
    reason = "it is not in a class folder" if is_by_folder else "it has no label"
    for name in unlabelled:
        context.skip(name, reason)
    if unlabelled:
        found = counted(len(unlabelled), "file has", "files have")
        fate = "can serve only a teacher" if context.options.unlabelled else "will be left out"
        context.warnings.append(f"{found} no label, and {fate}: {some(unlabelled, 2)}.")
    if not reading.tables:
        for name in sorted(tree.files.keys() - labelled):
            if kinds.get(name) != kind and name not in reading.label_files:
                context.skip(name, f"it is not {_NOUNS[kind]}")
        for name, reason in sorted(tree.refused.items()):
            context.skip(name, reason)


def _nothing_found(tree: Tree) -> str:
    if tree.refused:
        path, reason = min(tree.refused.items())
        return f"No samples were found. {path} is not read, because {reason}. Copy the files in."
    found = "no files"
    if tree.files:
        found = f"only {some(sorted(tree.files))}"
    return (
        f"No images, audio, arrays or tables of numbers were found: there are {found}. "
        "Give class folders, a manifest, arrays or a table."
    )
