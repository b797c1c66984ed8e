"""Writes a search's folder of results, and sees to it that no file of an earlier search there passes for its own."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cnntune.client.specs import LocalSpec
from cnntune.client.statuses import record_text
from cnntune.spec.errors import ConflictError
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.text.writing import write_yaml


def write_record_and_models(out: Path, record: dict[str, Any], download_model: Callable[[Path], Path]) -> list[Path]:
    """Writes `search.json`, `best.keras` and the file that `search.deploy` asked for, and returns their paths."""
    earlier_format = _converted_format_in(out)
    (out / "search.json").write_text(record_text(record), encoding="utf-8")
    files = [out / "search.json"]
    if record["best"]:
        files.append(download_model(out / "best.keras"))
    if earlier_format:
        (out / f"best.{earlier_format}").unlink(missing_ok=True)
    if record["best"] and (file_format := _converted_format(record)):
        # The verdict says why a model could not be converted.
        with suppress(ConflictError):
            files.append(download_model(out / f"best.{file_format}"))
    return files


def write_best_spec(out: Path, spec: LocalSpec | None, best_spec: Callable[[], dict[str, Any]]) -> list[Path]:
    """Writes `best.yaml` with the paths of `spec`, unless that file is the spec which was run."""
    file = out / "best.yaml"
    if spec and spec.file == file.resolve():
        return []
    document = best_spec()
    if spec:
        document = spec.as_written_in(out, document)
    file.write_text(write_yaml(document), encoding="utf-8")
    return [file]


def _converted_format(record: dict[str, Any]) -> str | None:
    """The format of `search.deploy`. None if the search delivers only a Keras file."""
    deploy = record["spec"].get("search", {}).get("deploy")
    if deploy is None:
        return None
    file_format = Deploy.model_validate(deploy).format
    if file_format == "keras":
        return None
    return file_format


def _converted_format_in(folder: Path) -> str | None:
    """The converted format of the search whose results the folder holds, if any."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return _converted_format(json.loads((folder / "search.json").read_bytes()))
    return None
