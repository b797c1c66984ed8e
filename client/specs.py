"""A spec on the user's machine, whose paths the server cannot see."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cnntune.spec.continuation import continued, inherits_space
from cnntune.spec.errors import Fault, InputError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS
from cnntune.spec.sections.search import SearchSpec, parse_spec
from cnntune.spec.text.document import MAX_BYTES, read_document

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | SearchSpec

CORRECTIONS = "corrections.csv"
HANDOVER = "handover.npz"
SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_ATTACHED_PLACES = (*(("dataset", key) for key in ATTACHED_OPTIONS), ("search", "continue_from"))
"""The section and key of each place at which a spec can name a file that is sent along with it."""


@dataclass(frozen=True)
class LocalSpec:
    """A spec, with the paths on this machine of the data, the code and the other files that it names."""

    spec: SearchSpec
    """Names each code file without its folder, as a server wants it."""
    data: Path | None
    """The data's path, if the spec's source is one that exists here."""
    code: dict[str, Path]
    """The path of each code file, which need not exist, by its place in the spec."""

    file: Path | None = None
    """The file that the spec was read from, if any."""
    attachments: dict[str, Path] = field(default_factory=dict)
    """Files here that go with the spec, by their place in it. The spec holds their absolute paths."""

    def as_written_in(self, folder: Path, document: dict[str, Any]) -> dict[str, Any]:
        """The server's form of this spec, or of one made from it, with its paths put back for a file in `folder`."""
        document = copy.deepcopy(document)
        source = self.spec.dataset.source
        if self.data:
            source = os.path.relpath(self.data.resolve(), folder.resolve())
        document["dataset"]["source"] = source
        # A folder of results has files with the same content as these attachments.
        for key, name in (("corrections", CORRECTIONS), ("sides_from", HANDOVER)):
            if key in document["dataset"]:
                document["dataset"][key] = name
        for place, file in self.code.items():
            _set_code_file(document, place, os.path.relpath(file.resolve(), folder.resolve()))
        return document

    def with_files_in(self, folder: Path) -> "LocalSpec":
        """Finds the files that the spec names, whose paths start at `folder`, and takes over from earlier results."""
        document = self.spec.document()
        code = self.code
        if results := _earlier_results(self.spec, folder):
            earlier, earlier_code = _read_earlier(results)
            if inherits_space(document):
                code = earlier_code | code
            document = continued(document, earlier)
            document["search"]["continue_from"] = str(results / HANDOVER)
        attachments = {}
        for section, key in _ATTACHED_PLACES:
            name = document.get(section, {}).get(key)
            if not name:
                continue
            if path := existing_path(name, folder):
                attachments[f"{section}.{key}"] = path
                document[section][key] = str(path)
            elif section == "dataset" and not name.startswith("sha256:"):
                raise InputError(f"There is no file {name!r}.", f"dataset.{key}")
        if not attachments:
            return self
        return replace(self, spec=parse_spec(document), code=code, attachments=attachments)

    def from_scratch(self) -> "LocalSpec":
        return self.with_search(from_scratch=True)

    def with_search(self, **keys: object) -> "LocalSpec":
        """A copy with these keys of the `search` section set."""
        document = self.spec.document()
        search = document.get("search", {}) | keys
        return replace(self, spec=parse_spec(document | {"search": search}))

    def with_deploy(self, **keys: object) -> "LocalSpec":
        """A copy with those keys of `search.deploy` set that have a value. `integer` without a format means LiteRT."""
        given = {key: value for key, value in keys.items() if value is not None and value is not False}
        if not given:
            return self
        deploy = self.spec.document().get("search", {}).get("deploy", {}) | given
        if deploy.get("integer"):
            deploy = {"format": "tflite"} | deploy
        return self.with_search(deploy=deploy)

    def existing_code(self) -> list[Path]:
        """The code files. Raises InputError if one is missing."""
        for place, file in self.code.items():
            if not file.is_file():
                raise InputError(f"{file} does not exist.", place)
        return list(self.code.values())


def load_spec(
    given: "SpecLike | LocalSpec", *, dataset: str | os.PathLike[str] | None = None, minutes: float | None = None
) -> LocalSpec:
    """Reads a spec and finds its files. `dataset` and `minutes` replace the spec's own.

    Paths in a spec file are relative to that file, and any others to the working folder.
    """
    if isinstance(given, LocalSpec):
        return given
    if isinstance(given, SearchSpec):
        return _locate(given.document(), Path(), dataset, minutes)
    if isinstance(given, Mapping):
        return _locate(_as_yaml_values(given), Path(), dataset, minutes)
    path = Path(given).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"The spec {path} cannot be read: {error.strerror}.") from None
    try:
        return replace(_locate(read_document(content), path.parent, dataset, minutes), file=path.resolve())
    except InputError as error:
        faults = [Fault(field=fault.field or str(path), message=fault.message) for fault in error.faults]
        raise type(error)(faults=faults) from None


def existing_path(source: str, folder: Path) -> Path | None:
    """The absolute path that a spec's text names from `folder`, if it exists. Backslashes may stand for slashes."""
    if source.startswith(("builtin:", "stored:", "sha256:")):
        return None
    spellings = (folder / os.path.expanduser(text) for text in (source, source.replace("\\", "/")))  # noqa: PTH111
    return next((path.absolute() for path in spellings if os.path.exists(path)), None)  # noqa: PTH110


def _locate(document: Any, folder: Path, dataset: str | os.PathLike[str] | None, minutes: float | None) -> LocalSpec:
    spec = parse_spec(_overridden(document, dataset, minutes))
    document = spec.document()
    code = {}
    for place, reference in spec.code_references().items():
        file_name = reference.rpartition(":")[0].replace("\\", "/")
        code[place] = (folder / file_name).absolute()
        _set_code_file(document, place, code[place].name)
    if code:
        spec = parse_spec(document)
    data_folder = folder if dataset is None else Path()
    return LocalSpec(spec, existing_path(spec.dataset.source, data_folder), code).with_files_in(folder)


def _overridden(document: Any, dataset: str | os.PathLike[str] | None, minutes: float | None) -> Any:
    """The document with this source and this budget. A malformed one is left for `parse_spec` to refuse."""
    if dataset is not None and isinstance(document, dict | None):
        document = document or {}
        section = document.get("dataset")
        if not isinstance(section, dict):
            section = {}
        document = {**document, "dataset": {**section, "source": os.fspath(dataset)}}
    if minutes is not None and isinstance(document, dict) and isinstance(document.get("search"), dict | None):
        document = {**document, "search": {**(document.get("search") or {}), "max_minutes": minutes}}
    return document


def _earlier_results(spec: SearchSpec, folder: Path) -> Path | None:
    """The folder of results that `search.continue_from` names, if it names one."""
    if not spec.search.continue_from:
        return None
    path = existing_path(spec.search.continue_from, folder)
    if path and path.is_dir():
        return path
    return None


def _read_earlier(results: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """The spec of the search whose results the folder holds, and the paths of its code."""
    try:
        spec = json.loads((results / "search.json").read_bytes())["spec"]
        if (results / HANDOVER).is_file():
            if not parse_spec(spec).code_references():
                return spec, {}
            return spec, load_spec(results / "best.yaml").code
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise InputError(
        f"{results} lacks a search's {HANDOVER} or search.json. Give the folder of `--out`, or write it again with "
        "`cnntune download`.",
        "search.continue_from",
    )


def _set_code_file(document: dict[str, Any], place: str, file: str) -> None:
    """Replaces the file in the `file.py:name` at a place such as `model.hypermodel`."""
    *sections, key = place.split(".")
    for section in sections:
        document = document[section]
    document[key] = f"{file}:{document[key].rpartition(':')[2]}"


def _as_yaml_values(value: Any) -> Any:
    """Turns tuples, ranges, paths, NumPy values and numeric keys into what reading a YAML spec would give."""
    if isinstance(value, Mapping):
        return {_as_yaml_key(key): _as_yaml_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_yaml_values(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _as_yaml_key(key: Any) -> Any:
    if isinstance(key, int | float):
        return str(key)
    return key
