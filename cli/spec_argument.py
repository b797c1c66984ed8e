"""The SPEC_OR_DATA argument."""

import re
from dataclasses import replace
from pathlib import Path

from cnntune.client.specs import SPEC_SUFFIXES, LocalSpec, load_spec
from cnntune.spec.errors import InputError
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.text.document import read_document


def read_spec_argument(spec_or_data: str, dataset: str | None = None, minutes: float | None = None) -> LocalSpec:
    """Reads the argument as a spec if its name is a spec's or `dataset` is given, and otherwise as data."""
    # Some editors save `spec.yaml` as `spec.yaml.txt`.
    name = spec_or_data.lower().removesuffix(".txt")
    if dataset is not None or (name.endswith(SPEC_SUFFIXES) and not Path(spec_or_data).is_dir()):
        return load_spec(spec_or_data, dataset=dataset, minutes=minutes)
    return load_spec({"dataset": spec_or_data}, minutes=minutes)


def with_earlier_results(local: LocalSpec, earlier: str | None, corrections: Path | None) -> LocalSpec:
    """Applies `--from` and `--corrections`. Call it last, since the earlier search fills in only what is not set."""
    document = local.spec.document()
    if corrections:
        document["dataset"]["corrections"] = str(corrections)
    if earlier:
        document.setdefault("search", {})["continue_from"] = earlier
    return replace(local, spec=parse_spec(document)).with_files_in(Path())


def with_dataset_options(local: LocalSpec, settings: list[str] | None) -> LocalSpec:
    """Applies each `--set`: a key of the `dataset` section with its value, as in `window=64` or `audio.seconds=30`."""
    if not settings:
        return local
    document = local.spec.document()
    for setting in settings:
        found = re.fullmatch(r"\s*(?:dataset\.)?(\w+(?:\.\w+)*)\s*[=:](.+)", setting, re.DOTALL)
        if found is None or found[1] == "source":
            raise InputError(f"{setting!r} sets no option of the data set. Write it as window=64.", "--set")
        *parents, key = found[1].split(".")
        section = document["dataset"]
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section |= read_document(f"{{{key}: {found[2]}}}")
    return replace(local, spec=parse_spec(document)).with_files_in(Path())
