"""Finds the search, and hands it to each tracker."""

import shlex
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from cnntune.cli.lookup import find_search
from cnntune.cli.output.printing import show
from cnntune.cli.tracking.record import SearchRecord
from cnntune.spec.errors import InputError, SetupError


def log_search(search: str, url: str | None, tensorboard: Path | None, mlflow: str | None) -> None:
    for package, wanted in (("tensorboardX", tensorboard), ("mlflow", mlflow)):
        if wanted and not find_spec(package):
            raise SetupError(f"This needs {package}. In the checkout, run pip install '.[tracking]'.")
    record = _find(search, url)
    if tensorboard:
        from cnntune.cli.tracking.tensorboard import write_events

        write_events(record, tensorboard)
        show(f"Wrote {len(record.trials)} trials. See them with: tensorboard --logdir {shlex.quote(str(tensorboard))}")
    if mlflow:
        from cnntune.cli.tracking.mlflow import write_runs

        write_runs(record, mlflow)
        show(f"Wrote {len(record.trials)} trials to MLflow, in the experiment {record.name}.")


def _find(search: str, url: str | None) -> SearchRecord:
    file = Path(search)
    if file.is_dir():
        file /= "search.json"
    # A search is often named after its data's folder, so only a folder with a search.json counts as results.
    if url or not (file.name.endswith(".json") and file.is_file()):
        return SearchRecord.model_validate(find_search(search, url).record())
    try:
        return SearchRecord.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file} is not a search from cnntune. Give its search.json, as it was written.") from None
