"""Live progress on standard error: redrawn in a terminal or a notebook, a line for each event in a log."""

import time
from typing import Any, Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table

from cnntune.client.leaderboard import format_count, format_params, format_score, leaderboard, plain
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.payloads import SearchStatus, Trial

_LOG_SECONDS = 5
"""A log hears of work in progress this often at most."""


class _Display:
    def __init__(self, *, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, highlight=False)
        self._live: Live | None = None
        self._notebook = shown and self._console.is_jupyter
        self._output: Any = None
        self._told_at = float("-inf")
        if shown and self._console.is_terminal and not self._notebook:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    @property
    def redraws(self) -> bool:
        return self._live is not None or self._notebook

    def _draw(self, picture: RenderableType) -> None:
        if self._live:
            self._live.update(picture, refresh=True)
        elif self._notebook:
            # Rich's own Live needs ipywidgets there. A display handle needs only IPython.
            from IPython.display import display

            bundle = Panel(picture, box=box.SIMPLE)
            if self._output is None:
                self._output = display(bundle, display_id=True)
            else:
                self._output.update(bundle)


class TransferBar(_Display):
    def __init__(self, label: str, *, shown: bool) -> None:
        super().__init__(shown=shown)
        self._label = label

    def update(self, done: int, total: int) -> None:
        share = done / total if total else 0.0
        if self.redraws:
            self._draw(_bar(self._label, share, f"{share:.0%}"))
        elif time.monotonic() - self._told_at > _LOG_SECONDS:
            self._told_at = time.monotonic()
            self._console.print(f"{self._label} the data: {share:.0%}")


class SearchDisplay(_Display):
    def __init__(self, *, shown: bool) -> None:
        super().__init__(shown=shown)
        self._trials: dict[int, Trial] = {}
        self._obstacle: str | None = None
        self._said: set[str] = set()

    def update(self, status: SearchStatus, changed: list[Trial]) -> None:
        news = [trial for trial in changed if _milestone(trial) != _milestone(self._trials.get(trial.number))]
        self._trials.update((trial.number, trial) for trial in changed)
        self._pass_on_remarks(changed)
        if self.redraws:
            self._draw(self._picture(status))
            return
        if (obstacle := _obstacle(status)) and obstacle != self._obstacle:
            self._console.print(plain(obstacle), soft_wrap=True)
        self._obstacle = obstacle
        for trial in news:
            if trial.state is TrialState.RUNNING and time.monotonic() - self._told_at < _LOG_SECONDS:
                continue
            self._told_at = time.monotonic()
            self._console.print(plain(f"[{_clock(status.seconds)}] {_line(status, trial)}"), soft_wrap=True)

    def _pass_on_remarks(self, trials: list[Trial]) -> None:
        """What a trainer says of the user's model, it says in every trial. Once is enough."""
        for profile in (trial.profile for trial in trials if trial.profile):
            remarks = {profile.input_scaling: "", **{f"warning: {each}": "yellow" for each in profile.warnings}}
            for remark, style in remarks.items():
                if remark and remark not in self._said:
                    self._said.add(remark)
                    self._console.print(plain(remark), style=style, soft_wrap=True)

    def _picture(self, status: SearchStatus) -> RenderableType:
        settled = sum(count for state, count in status.trial_states.items() if not state.pending)
        shares = [settled / status.max_trials if status.max_trials else 0.0]
        shares.append(status.seconds / 60 / status.max_minutes if status.max_minutes else 0.0)
        trials = f"{status.trial_count}{f'/{status.max_trials}' if status.max_trials else ''} trials"
        clock = _clock(status.seconds) + (f"/{_clock(status.max_minutes * 60)}" if status.max_minutes else "")
        best = f"best {format_score(status.best.score)}" if status.best else ""
        running = [trial for trial in self._trials.values() if trial.state is TrialState.RUNNING]
        scored = [trial for trial in self._trials.values() if trial.score is not None]
        return Group(
            _bar(status.name, max(shares), f"{trials}  {clock}  {best}"),
            *map(plain, filter(None, [_obstacle(status)])),
            *(plain(_activity(trial)) for trial in running[:8]),
            *([leaderboard(status, scored, rows=5)] if scored else []),
        )


def _obstacle(status: SearchStatus) -> str | None:
    """Why the search cannot go on now."""
    return status.waiting_for or (status.error if status.state is SearchState.PAUSED else None)


def _bar(label: str, share: float, note: str) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(plain(label), ProgressBar(total=1, completed=min(share, 1), width=24), plain(note))
    return row


def _milestone(trial: Trial | None) -> tuple[int, TrialState | None]:
    """A log gets a line for each epoch seen and each end, but not for a start or a drop."""
    if trial is None:
        return 0, None
    return len(trial.curve), trial.state if trial.state.broken or trial.state is TrialState.COMPLETED else None


def _line(status: SearchStatus, trial: Trial) -> str:
    if trial.state.broken:
        cause = (trial.error or "").strip().partition("\n")[0][:200]
        return f"trial {trial.number} {trial.state}: {cause}"
    score = f"{status.objective} {format_score(trial.score)}"
    mark = " (best)" if status.best and status.best.number == trial.number else ""
    params = "" if trial.state is TrialState.RUNNING else f"  {format_params(trial.params)}"
    return f"trial {trial.number} {trial.state}, epoch {len(trial.curve)}/{trial.max_epochs}: {score}{mark}{params}"


def _activity(trial: Trial) -> str:
    if trial.progress is None:
        return f"  trial {trial.number}: building"
    at = trial.progress
    speed = f"{format_count(at.samples_per_second)} samples/s"
    return f"  trial {trial.number}: epoch {at.epoch}/{trial.max_epochs}, step {at.step}/{at.steps}, {speed}"


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"
