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
from cnntune.dataset.tabular.packing import pack_tables
from cnntune.dataset.tabular.roles import states_labels
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind
from cnntune.spec.text.counting import counted

_BUILTIN = "builtin:"
_NOUNS = {"images": "an image", "audio": "an audio file", "sequences": "an .npy file"}


def pack_source(source: Path | str, context: ImportContext, stack: ExitStack) -> tuple[Listing, Packed]:
    """Writes the samples. What is opened on the way stays open until `stack` closes."""
    if isinstance(source, str) and source.startswith(_BUILTIN):
        return _pack_arrays(array_files(builtin_arrays(source.removeprefix(_BUILTIN), context, stack)), context)
    tree, manifest = open_source(Path(source), context, stack)
    if manifest:
        context.choose(manifest=manifest)
    kinds = sample_kinds(tree)
    kind, masks = main_kind(kinds, kinds), _masks(tree, kinds, context)
    readings = _readings(tree, kinds, context, masks)
    is_sorted = readings.has_class_folders and not context.options.manifest
    arrays = (
        {} if context.options.manifest or (is_sorted and kind != "sequences") else find_arrays(tree, context, stack)
    )
    if names_labels(arrays):
        return _pack_arrays(arrays, context)
    if not is_sorted and (unpacked := unpack_embedded(tree, context, stack)):
        return _pack_embedded(unpacked, context)
    if _lists_files(tree, kinds, context) and readings.gather():
        return _pack_files(tree, kinds, readings.choose(), context, masks)
    if arrays:
        return _pack_arrays(arrays, context)
    # A few pictures beside tables of numbers are illustrations.
    if (len(kinds) < 10 or context.options.manifest) and (packed := _pack_tables(tree, context)):
        return packed
    if not kinds and not context.options.manifest:
        raise InputError(_nothing_found(tree))
    readings.gather()
    return _pack_files(tree, kinds, readings.choose(), context, masks)


def _masks(tree: Tree, kinds: dict[str, Kind], context: ImportContext) -> Set[str]:
    if not (pictures := [path for path, kind in kinds.items() if kind == "images"]):
        return set()
    from cnntune.dataset.decoders.masks import find_masks

    return find_masks(tree, pictures, context.limits, whole_folders=context.options.labels_from != "folders")


def _readings(tree: Tree, kinds: dict[str, Kind], context: ImportContext, masks: Set[str] = frozenset()) -> Readings:
    """Folders and names label no mask. A table may, if it lists one as a sample."""
    kind = main_kind(kinds, kinds)
    return Readings(tree, list(kinds), [path for path in kinds if kinds[path] == kind and path not in masks], context)


def _lists_files(tree: Tree, files: Collection[str], context: ImportContext) -> bool:
    """False if the spec names a table that is not about these files."""
    sheets = (
        Sheet(name, tree.files[name], context.options.encoding, context.limits) for name in asked_tables(tree, context)
    )
    return all(lists_files(sheet, Locator(dict.fromkeys(files))) for sheet in sheets)


def _pack_arrays(arrays: Arrays, context: ImportContext) -> tuple[Listing, Packed]:
    parts, listing = list_arrays(arrays, context)
    return listing, pack_arrays(parts, listing, context)


def _pack_embedded(unpacked: Unpacked, context: ImportContext) -> tuple[Listing, Packed]:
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
    reading.split_origin = "the files' names" if reading.split_origin == "the column split" else reading.split_origin
    reading.class_order = unpacked.class_order.get("".join(reading.headings), [])
    context.warnings[:] = [warning.replace(unpacked.manifest, unpacked.tables) for warning in context.warnings]
    listing, packed = _pack_files(unpacked.tree, unpacked.kinds, reading, context)
    listing.file_names = [unpacked.file_names[path] for path in listing.paths] if unpacked.file_names else []
    context.choose(manifest=given.manifest, encoding=given.encoding)
    return listing, packed


def _pack_tables(tree: Tree, context: ImportContext) -> tuple[Listing, Packed] | None:
    """The labels are in the tables, unless each table is one recording with a label of its own."""
    options, others = context.options, [name for name in tree.files if is_table(name)]
    if options.manifest and not _lists_files(tree, others, context):
        tables = find_tables(tree, context, asked_tables(tree, context))
        return pack_tables(tables, None, context) if tables else None
    tables = find_tables(tree, context, [])
    if len(tables) > 3 and (
        options.manifest or options.labels_from or sum(map(states_labels, tables)) * 2 < len(tables)
    ):
        names = [table.name for table in tables if len(table.header) == len(tables[len(tables) // 2].header)]
        readings = Readings(tree, names, names, context)
        is_labelled = readings.gather()
        is_inside = options.label_column and not options.labels_from and not readings.has_tables
        if (is_labelled and not is_inside) or options.labels_from:
            reading = readings.choose()
            labelled = {entry.path for entry in reading.entries}
            _report_unlabelled(tree, dict.fromkeys(names, "sequences"), reading, context)
            return pack_tables([table for table in tables if table.name in labelled], reading, context)
    return pack_tables(tables, None, context) if tables and not options.manifest else None


def _pack_files(
    tree: Tree, kinds: dict[str, Kind], reading: Reading, context: ImportContext, masks: Set[str] = frozenset()
) -> tuple[Listing, Packed]:
    """Each kind loads its own decoder, so that an import pays only for the one it uses."""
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

    others = kinds.keys() - set(listing.paths) - masks if context.options.unlabelled else set()
    return listing, pack_images(tree, listing, context, sorted(name for name in others if kinds[name] == "images"))


def _report_unlabelled(
    tree: Tree, kinds: dict[str, Kind], reading: Reading, context: ImportContext, masks: Set[str] = frozenset()
) -> None:
    labelled = {entry.path for entry in reading.entries}
    kind, is_by_folder = main_kind(kinds, labelled), "folders" in str(reading.options.get("labels_from"))
    if unused_masks := sorted(masks - labelled):
        for name in unused_masks:
            context.skip(name, "it is a mask")
        found = counted(len(unused_masks), "file is a mask", "files are masks")
        context.warnings.append(f"{found}, and will be left out: {some(unused_masks, 2)}.")
    unlabelled = [name for name in kinds if kinds[name] == kind and name not in labelled and name not in masks]
    for name in unlabelled:
        context.skip(name, "it is not in a class folder" if is_by_folder else "it has no label")
    if unlabelled:
        found = counted(len(unlabelled), "file has", "files have")
        fate = "can serve only a teacher" if context.options.unlabelled else "will be left out"
        context.warnings.append(f"{found} no label, and {fate}: {some(unlabelled, 2)}.")
    if not reading.tables:
        for name in sorted(tree.files.keys() - labelled):
            if kinds.get(name) != kind and name not in reading.origin + reading.split_origin:
                context.skip(name, f"it is not {_NOUNS[kind]}")
        for name, reason in sorted(tree.refused.items()):
            context.skip(name, reason)


def _nothing_found(tree: Tree) -> str:
    if tree.refused:
        path, reason = min(tree.refused.items())
        return f"No samples were found. {path} is not read, because {reason}. Copy the files in."
    found = f"only {some(sorted(tree.files))}" if tree.files else "no files"
    return (
        f"No images, audio, arrays or tables of numbers were found: there are {found}. "
        "Give class folders, a manifest, arrays or a table."
    )
