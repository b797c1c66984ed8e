"""`cnntune run`."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cnntune.cli.helper_modules import helper_modules
from cnntune.cli.output.printing import say, show_result
from cnntune.cli.stack.local import Stack, local_stack
from cnntune.client.client import Client
from cnntune.client.progress import SearchDisplay
from cnntune.client.search import Search, raise_if_failed
from cnntune.client.specs import LocalSpec
from cnntune.runtime.hardware import local_shares
from cnntune.runtime.home import prepare_home
from cnntune.runtime.model_process import require_packages
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import ConflictError, InputError, SearchFailedError
from cnntune.spec.language.compiler import compile_spec
from cnntune.spec.language.space import point_key
from cnntune.spec.sections.search import SearchSpec, parse_spec
from cnntune.spec.states import SearchState
from cnntune.worker.supervisor.forking import ForkServer

_STARTING = "Starting the workers..."
_MOST_POINTS_COUNTED = 100
"""A space can be too large to list, so only this many of its points are counted."""


def run_search(
    local: LocalSpec,
    workers: int | None,
    home: Path | None,
    out: Path,
    *,
    fresh: bool,
    cpu: bool,
    forks: ForkServer | None,
) -> None:
    """Runs or resumes a search on a private stack, and writes its results to `out`."""
    if workers == 0:
        raise InputError("A run needs at least one worker.", "--workers")
    _check_writable(out)
    deploy = local.spec.search.deploy
    if deploy and deploy.format != "keras":
        require_packages(deploy.format)
    # The same command is the same pool, so it can take back at once the trials that a killed run left.
    pool = f"run-{_digest([local.spec.document(), str(local.data)])}"
    settings = Settings.load(home=home, code=local.existing_code(), pool=pool)
    prepare_home(settings.home)
    shares = local_shares(workers, _most_trials_at_once(local.spec), cpu=cpu)
    try:
        with _pool_lock(settings), local_stack(settings, shares, forks=forks) as stack, stack.client() as client:
            search = find_or_start(client, local, settings.home, fresh=fresh)
            if origin := client.dataset(search.status(brief=True).dataset_id).origin:
                say(origin)
            say(f"Dashboard: {stack.link(f'searches/{search.id}')}")
            _follow(search, stack, local, out)
    except KeyboardInterrupt:
        say("Interrupted. Run the same command to resume.")
        raise


def _most_trials_at_once(spec: SearchSpec) -> int | None:
    """How many workers the search can keep busy, if that is limited. Fewer workers get more cores each."""
    limits = [spec.search.max_trials, spec.search.parallel]
    if spec.model and spec.model.layers is not None and not spec.has_pipeline:
        points = compile_spec(spec.model.layers, spec.training).space.points()
        limits.append(len(list(islice(points, _MOST_POINTS_COUNTED))))
    return min(filter(None, limits), default=None)


def find_or_start(client: Client, local: LocalSpec, home: Path, *, fresh: bool, anew: str = "Add --fresh") -> Search:
    """The search that this home has for the same spec, data and code, or else a new one.

    A file in the home keeps the search's idempotency key, so submitting again finds it. `anew` tells the user how to
    start afresh.
    """
    document = client.prepare(local)
    uploaded = replace(local, spec=parse_spec(document), data=None, attachments={})
    files = [found for file in local.existing_code() for found in (file, *helper_modules(file))]
    code = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    key_file = home / "runs" / f"{_digest([document, code])}.key"
    if key_file.exists() and not fresh:
        search = client.submit(uploaded, idempotency_key=key_file.read_text())
        state = search.state
        if state is SearchState.COMPLETED:
            say(f"This search has already run. {anew} to start it anew.")
            return search
        if not state.ended:
            say("Resuming the interrupted search.")
            search.resume()
            return search
    key_file.write_text(secrets.token_hex(16))
    search = client.submit(uploaded, idempotency_key=key_file.read_text())
    for warning in search.status().warnings:
        say(f"warning: {warning}", style="yellow")
    return search


def _follow(search: Search, stack: Stack, local: LocalSpec, out: Path) -> None:
    """Shows the search until it ends, then saves and prints its results. Raises if it gave no usable model."""
    # Imported here, off the path to the first trial.
    from cnntune.cli.programs import write_programs

    with SearchDisplay(shown=True) as display:
        for status, changed in search.watch(through_pauses=True, brief=True):
            stack.raise_if_failed()
            # Our own workers may not have announced themselves yet.
            if (status.waiting_for or "").startswith(("No worker is running", "The workers are loading")):
                status = status.model_copy(update={"waiting_for": _STARTING})
            display.update(status, changed)
    # A search without a model leaves an earlier run's results alone, since its own would not match that model.
    if status.state.ended and (status.best or not (out / "best.keras").exists()):
        try:
            write_programs(search.download(out, spec=local))
        except ConflictError as error:
            raise SearchFailedError(str(error)) from None
    if status.state.ended and status.trial_count:
        show_result(search.status(brief=True), search.trials(), out)
    raise_if_failed(status)
    if status.best is None:
        raise SearchFailedError(f"The search was {status.state} before any trial had a score.")
    evaluation = status.evaluation
    if local.spec.search.deploy and evaluation and (evaluation.file is None or evaluation.file.exceeded_limit):
        raise SearchFailedError("No model met search.deploy. The results hold the nearest.")


@contextmanager
def _pool_lock(settings: Settings) -> Iterator[None]:
    """Waits until no other process runs the same command in this home."""
    lock = FileLock(settings.home / "runs" / f"{settings.pool}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say("This search is running in another process. Waiting for that to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _check_writable(out: Path) -> None:
    """Fails at once if the results cannot be written, rather than after an hour of training."""
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if os.path.lexists(folder))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{out} cannot be written to: {error.strerror}. Choose another folder.", "--out") from None


def _digest(value: Any) -> str:
    return hashlib.sha256(point_key({"of": value}).encode()).hexdigest()[:16]
