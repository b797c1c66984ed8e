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

CORRECTIONS, HANDOVER = "corrections.csv", "handover.npz"
SPEC_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class LocalSpec:
    spec: SearchSpec
    """It names code by file name alone, as a server wants it."""
    data: Path | None
    """Set if the data set's source is a path that exists here."""
    code: dict[str, Path]
    """Where the files would be here, by their place in the spec."""

    file: Path | None = None
    attachments: dict[str, Path] = field(default_factory=dict)
    """Files here that go with the spec, by their place in it. The spec holds their absolute paths."""

    def as_written_in(self, folder: Path, document: dict[str, Any]) -> dict[str, Any]:
        """The server's form of this spec, or of one made from it, with its paths put back for a file in `folder`."""
        document = copy.deepcopy(document)
        source = os.path.relpath(self.data.resolve(), folder.resolve()) if self.data else self.spec.dataset.source
        document["dataset"]["source"] = source
        # The folder's own files say the same as those that the search was given.
        for key, name in (("corrections", CORRECTIONS), ("sides_from", HANDOVER)):
            if key in document["dataset"]:
                document["dataset"][key] = name
        for place, file in self.code.items():
            _name_code(document, place, os.path.relpath(file.resolve(), folder.resolve()))
        return document

    def with_files_in(self, folder: Path) -> "LocalSpec":
        """Finds the files that the spec names, whose paths start at `folder`, and takes over from earlier results."""
        document, local = self.spec.document(), self
        given = self.spec.search.continue_from
        if given and (results := existing_path(given, folder)) and results.is_dir():
            earlier, code = _read_earlier(results)
            inherited_code = code if inherits_space(document) else {}
            document = continued(document, earlier)
            document["search"]["continue_from"] = str(results / HANDOVER)
            local = replace(self, code=inherited_code | self.code)
        attachments = {}
        for section, key in (*(("dataset", key) for key in ATTACHED_OPTIONS), ("search", "continue_from")):
            if (name := document.get(section, {}).get(key)) and (path := existing_path(name, folder)):
                attachments[f"{section}.{key}"], document[section][key] = path, str(path)
            elif name and section == "dataset" and not name.startswith("sha256:"):
                raise InputError(f"There is no file {name!r}.", f"dataset.{key}")
        return replace(local, spec=parse_spec(document), attachments=attachments) if attachments else self

    def from_scratch(self) -> "LocalSpec":
        return self.with_search(from_scratch=True)

    def with_search(self, **keys: object) -> "LocalSpec":
        document = self.spec.document()
        search = document.get("search", {}) | keys
        return replace(self, spec=parse_spec(document | {"search": search}))

    def with_deploy(self, **keys: object) -> "LocalSpec":
        """Adds to `search.deploy` those of the keys that have a value. With no format named, integers are LiteRT's."""
        if not (given := {key: value for key, value in keys.items() if value is not None and value is not False}):
            return self
        deploy = self.spec.document().get("search", {}).get("deploy", {}) | given
        return self.with_search(deploy={"format": "tflite"} | deploy if deploy.get("integer") else deploy)

    def existing_code(self) -> list[Path]:
        for place, file in self.code.items():
            if not file.is_file():
                raise InputError(f"{file} does not exist.", place)
        return list(self.code.values())


def load_spec(
    given: "SpecLike | LocalSpec", *, dataset: str | os.PathLike[str] | None = None, minutes: float | None = None
) -> LocalSpec:
    """`dataset` and `minutes` replace the spec's own. Paths in a spec file are relative to that file."""
    if isinstance(given, LocalSpec):
        return given
    if isinstance(given, Mapping | SearchSpec):
        return _locate(given.document() if isinstance(given, SearchSpec) else _plain(given), Path(), dataset, minutes)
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
    if source.startswith(("builtin:", "stored:", "sha256:")):
        return None
    spellings = (folder / os.path.expanduser(text) for text in (source, source.replace("\\", "/")))  # noqa: PTH111
    return next((path.absolute() for path in spellings if os.path.exists(path)), None)  # noqa: PTH110


def _locate(document: Any, folder: Path, dataset: str | os.PathLike[str] | None, minutes: float | None) -> LocalSpec:
    if dataset is not None and isinstance(document, dict | None):
        section = (document or {}).get("dataset")
        section = {**(section if isinstance(section, dict) else {}), "source": os.fspath(dataset)}
        document = {**(document or {}), "dataset": section}
    if minutes is not None and isinstance(document, dict) and isinstance(document.get("search"), dict | None):
        document = {**document, "search": {**(document.get("search") or {}), "max_minutes": minutes}}
    spec = parse_spec(document)
    document, code = spec.document(), {}
    for place, reference in spec.code_references().items():
        code[place] = (folder / reference.rpartition(":")[0].replace("\\", "/")).absolute()
        _name_code(document, place, code[place].name)
    data = existing_path(spec.dataset.source, folder if dataset is None else Path())
    return LocalSpec(parse_spec(document) if code else spec, data, code).with_files_in(folder)


def _read_earlier(results: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """The spec of the search whose results the folder holds, and the paths of its code."""
    try:
        spec = json.loads((results / "search.json").read_bytes())["spec"]
        if (results / HANDOVER).is_file():
            has_code = parse_spec(spec).code_references()
            return spec, load_spec(results / "best.yaml").code if has_code else {}
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise InputError(
        f"{results} lacks a search's {HANDOVER} or search.json. Give the folder of `--out`, or write it again with "
        "`cnntune download`.",
        "search.continue_from",
    )


def _name_code(document: dict[str, Any], place: str, file: str) -> None:
    *sections, key = place.split(".")
    for section in sections:
        document = document[section]
    document[key] = f"{file}:{document[key].rpartition(':')[2]}"


def _plain(value: Any) -> Any:
    """Python's own ways to write what YAML would."""
    if isinstance(value, Mapping):
        return {str(key) if isinstance(key, int | float) else key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
