"""The SPEC_OR_DATA argument."""

from pathlib import Path

from cnntune.client.specs import SPEC_SUFFIXES, LocalSpec, load_spec


def read_spec_argument(spec_or_data: str, dataset: str | None = None, minutes: float | None = None) -> LocalSpec:
    """With `--dataset` the argument can only be a spec, whatever its name."""
    name = spec_or_data.lower().removesuffix(".txt")
    if dataset is not None or (name.endswith(SPEC_SUFFIXES) and not Path(spec_or_data).is_dir()):
        return load_spec(spec_or_data, dataset=dataset, minutes=minutes)
    return load_spec({"dataset": spec_or_data}, minutes=minutes)
