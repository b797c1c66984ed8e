"""What the commands against a server print."""

from cnntune.cli.output.printing import layer_table, show, table
from cnntune.client.leaderboard import format_count, format_params, format_score
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import SearchStatus, Trial, TrialDetail, WorkerStatus


def show_searches(searches: list[SearchStatus]) -> None:
    rows = []
    for search in searches:
        best = search.best.score if search.best else None
        created = f"{search.created_at.astimezone():%Y-%m-%d %H:%M}"
        rows.append([search.id, search.name, search.state, str(search.trial_count), format_score(best), created])
    _show_rows(["id", "name", "state", "trials", "best", "created"], rows, "No searches. `cnntune submit` starts one.")


def show_datasets(datasets: list[StoredDataset]) -> None:
    rows = []
    for each in datasets:
        # One that has lost all its names shows its last one in brackets.
        names = ", ".join(each.names) or f"({each.name})"
        shape = format_shape(each.shape)
        rows.append([each.id, names, each.state, f"{each.samples:,}", shape, format_params(each.options)])
    headings = ["id", "name", "state", "samples", "shape", "options"]
    _show_rows(headings, rows, "No data sets. `cnntune datasets upload` stores one.")


def show_workers(workers: list[WorkerStatus]) -> None:
    rows = []
    for worker in workers:
        state = "silent" if worker.silent else worker.state
        speed = ""
        if worker.samples_per_second:
            speed = format_count(worker.samples_per_second)
        rows.append([worker.id, worker.device, state, worker.search_id or "", str(worker.trial or ""), speed])
    _show_rows(["id", "device", "state", "search", "trial", "samples/s"], rows, "No workers. `cnntune worker` is one.")


def show_front(trials: list[Trial]) -> None:
    """Prints the trials of a Pareto front, with each of their costs."""
    rows = []
    for trial in trials:
        milliseconds = trial.profile.inference_ms if trial.profile else None
        costs = [format_count(trial.parameter_count), format_count(trial.flops), format_score(milliseconds)]
        rows.append([str(trial.number), format_score(trial.score), *costs, format_params(trial.params)])
    _show_rows(["trial", "score", "weights", "FLOPs", "ms a sample", "parameters"], rows, "No trial has a score yet.")


def show_trial(trial: TrialDetail) -> None:
    state = str(trial.state)
    if trial.stopped_by:
        state += f" by the {trial.stopped_by}"
    show(f"Trial {trial.number}: {state}, score {format_score(trial.score)}", format_params(trial.params))
    if trial.layers:
        show(layer_table(trial.layers))
    if trial.epochs:
        names = list(trial.epochs[0].metrics)
        rows = [
            [str(epoch.epoch), f"{epoch.seconds:.2f}", *(format_score(epoch.metrics.get(name)) for name in names)]
            for epoch in trial.epochs
        ]
        show(table(["epoch", "seconds", *names], rows))
    if profile := trial.profile:
        parts = ", ".join(f"{part.replace('_', ' ')} {seconds:.2f} s" for part, seconds in profile.seconds.items())
        show(
            f"{profile.samples_per_second:,.0f} samples/s; peak memory {profile.peak_memory_bytes / 1e6:,.0f} MB", parts
        )
        show(*(f"Speed: {advice}" for advice in profile.advice))
        if profile.engine:
            show(f"Engine: {profile.engine}. {profile.engine_reason}".rstrip())
        show(*filter(None, [profile.input_scaling]), *(f"warning: {warning}" for warning in profile.warnings))
    show(*filter(None, (trial.error, trial.log.rstrip())))


def _show_rows(headings: list[str], rows: list[list[str]], if_none: str) -> None:
    if rows:
        show(table(headings, rows))
    else:
        show(if_none)
