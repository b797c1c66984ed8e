"""`cnntune check` and `cnntune inspect`."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cnntune.cli.output.quiet import without_stderr
from cnntune.client.progress import TransferBar
from cnntune.client.specs import LocalSpec
from cnntune.runtime.hardware import usable_cores
from cnntune.runtime.model_process import WITHOUT_GPU
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import InputError
from cnntune.spec.network.survey import measure_hypermodel, spread
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.wire.payloads import CheckReport

_PLACES_WITH_PARAMETERS = {"model.hypermodel", "training.pipeline"}
"""The places in a spec whose code may declare parameters."""


def check_spec(local: LocalSpec, home: Path | None) -> CheckReport:
    """Checks a spec through a private API, so the answer is the one that `run` would get, and `run` finds the data
    imported.
    """
    from cnntune.cli.stack.local import local_stack

    settings = Settings.load(home=home, code=local.existing_code(), pool=f"check-{secrets.token_hex(6)}")
    with local_stack(settings, shares=[]) as stack, stack.client() as client:
        report = client.check(local)
    if local.code.keys() & _PLACES_WITH_PARAMETERS:
        return _with_hypermodel_space(report, settings)
    return report


def _with_hypermodel_space(report: CheckReport, settings: Settings) -> CheckReport:
    """Adds the space and the sizes that only running the user's code can tell. The API runs no such code."""
    spec = parse_spec(report.spec)
    # TensorFlow would take all of a GPU's memory, which a running search may need.
    os.environ.update(WITHOUT_GPU)
    with without_stderr():
        from cnntune.runtime.hardware import Share
        from cnntune.worker.contract import FatalSearchError, Workspace
        from cnntune.worker.training.preparation.sizing import Sizer

        workspace = Workspace(Share(1), settings.home / "cache", settings.code_files())
        sizer = Sizer(workspace, SearchPlan(spec, report.data))
        try:
            plan = SearchPlan(spec, report.data, sizer.space())
        except FatalSearchError as error:
            raise InputError(str(error)) from None
        sizes = measure_hypermodel(plan, sizer.size)
    notes: dict[str, object] = {}
    if example := sizer.example:
        notes = {"input_scaling": example.input_scaling, "warnings": [*report.warnings, *example.warnings]}
    # This raises if `search.start_with` does not fit the space.
    plan.starting_points()
    spreads = {}
    if sizes:
        parameter_counts, flops = zip(*sizes, strict=True)
        spreads = {"parameter_count": spread(parameter_counts), "flops": spread(flops)}
    return report.model_copy(update={"space": plan.space, **spreads, **notes})


@contextmanager
def imported(local: LocalSpec) -> Iterator[tuple[DatasetInfo, Path]]:
    """Imports the spec's data into a temporary folder, and yields its description and that folder."""
    from cnntune.dataset.importing import import_dataset

    section = local.spec.dataset
    if local.data is None and not section.source.startswith("builtin:"):
        raise InputError(f"There is no file or folder {section.source!r}.")
    with tempfile.TemporaryDirectory(prefix="cnntune-") as folder:
        source = local.data or section.source
        limits = Settings.load().limits
        pack = Path(folder, "pack")
        with TransferBar("Reading", shown=True) as bar:
            info = import_dataset(source, section.import_options, pack, limits, bar.update, cores=usable_cores())
        yield info, pack
