"""`cnntune check` and `cnntune inspect`."""

import secrets
import tempfile
from pathlib import Path

from cnntune.client.client import Client
from cnntune.client.progress import TransferBar
from cnntune.client.specs import LocalSpec
from cnntune.runtime.settings import Settings
from cnntune.spec.dataset import DatasetInfo
from cnntune.spec.errors import InputError
from cnntune.spec.payloads import CheckReport


def check_spec(local: LocalSpec, home: Path | None) -> CheckReport:
    """Through the API, so the verdict is the one that `run` would get, and `run` finds the data imported."""
    from cnntune.cli.stack import local_stack

    settings = Settings.load(home=home, code=local.existing_code(), pool=f"check-{secrets.token_hex(6)}")
    with local_stack(settings, workers=0) as stack, Client(stack.url) as client:
        return client.check(local)


def inspect_data(local: LocalSpec) -> DatasetInfo:
    from cnntune.dataset.importing import import_dataset

    section = local.spec.dataset
    if local.data is None and not section.source.startswith("builtin:"):
        raise InputError(f"There is no file or folder {section.source!r}.")
    with tempfile.TemporaryDirectory(prefix="cnntune-") as folder, TransferBar("Reading", shown=True) as bar:
        source, limits = local.data or section.source, Settings.load().limits
        return import_dataset(source, section.import_options, Path(folder, "pack"), limits, bar.update)
