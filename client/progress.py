"""Live progress on standard error: redrawn in a terminal or a notebook, a line for each event in a log."""

import time
from typing import Any, Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table

from cnntune.client.leaderboard import format_count, format_params, format_score, is_winner, leaderboard, plain
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.payloads import SearchStatus, Trial

_LOG_SECONDS = 5
"""The least time between two lines about work in progress, in a log."""
_RUNNING_SHOWN = 8
_BEST_SHOWN = 5
"""With the running trials, the picture still fits a small terminal."""


class _Display:
    """Draws in place in a terminal or a notebook. Elsewhere `redraws` is false, and subclasses print lines."""

    def __init__(self, *, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, highlight=False)
        self._live: Live | None = None
        self._notebook = shown and self._console.is_jupyter
        self._output: Any = None
        self._logged_at = float("-inf")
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
    """The progress of work on a data set, such as its upload or its import."""

    def __init__(self, label: str, *, shown: bool) -> None:
        super().__init__(shown=shown)
        self._label = label

    def update(self, done: int, total: int) -> None:
        share = done / total if total else 0.0
        if self.redraws:
            self._draw(_bar(self._label, share, f"{share:.0%}"))
        elif time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._console.print(f"{self._label} the data: {share:.0%}")


class SearchDisplay(_Display):
    """The progress of a search: its budget, its running trials and its best ones."""

    def __init__(self, *, shown: bool) -> None:
        super().__init__(shown=shown)
        self._trials: dict[int, Trial] = {}
        self._obstacle: str | None = None
        self._printed_remarks: set[str] = set()

    def update(self, status: SearchStatus, changed: list[Trial]) -> None:
        """Shows one poll of `Search.watch`."""
        news = [trial for trial in changed if _milestone(trial) != _milestone(self._trials.get(trial.number))]
        self._trials.update((trial.number, trial) for trial in changed)
        self._print_remarks(changed)
        if self.redraws:
            self._draw(self._picture(status))
            return
        obstacle = _obstacle(status)
        if obstacle and obstacle != self._obstacle:
            self._console.print(plain(obstacle), soft_wrap=True)
        self._obstacle = obstacle
        for trial in news:
            if trial.state is TrialState.RUNNING and time.monotonic() - self._logged_at < _LOG_SECONDS:
                continue
            self._logged_at = time.monotonic()
            self._console.print(
                plain(f"[{_minutes_and_seconds(status.seconds)}] {_log_line(status, trial)}"), soft_wrap=True
            )

    def _print_remarks(self, trials: list[Trial]) -> None:
        """Prints a trainer's remarks on the user's model once, though every trial repeats them."""
        for profile in (trial.profile for trial in trials if trial.profile):
            remarks = {profile.input_scaling: "", **{f"warning: {each}": "yellow" for each in profile.warnings}}
            for remark, style in remarks.items():
                if remark and remark not in self._printed_remarks:
                    self._printed_remarks.add(remark)
                    self._console.print(plain(remark), style=style, soft_wrap=True)

    def _picture(self, status: SearchStatus) -> RenderableType:
        parts: list[RenderableType] = [_bar(status.name, _budget_share(status), _budget_note(status))]
        if obstacle := _obstacle(status):
            parts.append(plain(obstacle))
        running = [trial for trial in self._trials.values() if trial.state is TrialState.RUNNING]
        parts += [plain(_activity(trial)) for trial in running[:_RUNNING_SHOWN]]
        if scored := [trial for trial in self._trials.values() if trial.score is not None]:
            parts.append(leaderboard(status, scored, rows=_BEST_SHOWN))
        return Group(*parts)


def _budget_share(status: SearchStatus) -> float:
    """The spent share of the trials or of the minutes, whichever is larger."""
    shares = [0.0]
    if status.max_trials:
        settled = sum(count for state, count in status.trial_states.items() if not state.pending)
        shares.append(settled / status.max_trials)
    if status.max_minutes:
        shares.append(status.seconds / 60 / status.max_minutes)
    return max(shares)


def _budget_note(status: SearchStatus) -> str:
    """Such as `3/20 trials  0:42/5:00  best 0.9712`."""
    trials = str(status.trial_count)
    if status.max_trials:
        trials += f"/{status.max_trials}"
    elapsed = _minutes_and_seconds(status.seconds)
    if status.max_minutes:
        elapsed += f"/{_minutes_and_seconds(status.max_minutes * 60)}"
    best = ""
    if status.best:
        best = f"best {format_score(status.best.score)}"
    return f"{trials} trials  {elapsed}  {best}"


def _obstacle(status: SearchStatus) -> str | None:
    """Why the search cannot go on now."""
    if status.waiting_for:
        return status.waiting_for
    if status.state is SearchState.PAUSED:
        return status.error
    return None


def _bar(label: str, share: float, note: str) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(plain(label), ProgressBar(total=1, completed=min(share, 1), width=24), plain(note))
    return row


def _milestone(trial: Trial | None) -> tuple[int, TrialState | None]:
    """What must change for a trial to get a new line in a log: its epochs or its end, but not a start or a stop."""
    if trial is None:
        return 0, None
    if trial.state.broken or trial.state is TrialState.COMPLETED:
        return len(trial.curve), trial.state
    return len(trial.curve), None


def _log_line(status: SearchStatus, trial: Trial) -> str:
    if trial.state.broken:
        cause = (trial.error or "").strip().partition("\n")[0][:200]
        return f"trial {trial.number} {trial.state}: {cause}"
    score = f"{status.objective} {format_score(trial.score)}"
    line = f"trial {trial.number} {trial.state}, epoch {len(trial.curve)}/{trial.max_epochs}: {score}"
    if is_winner(status, trial):
        line += " (best)"
    if trial.state is not TrialState.RUNNING:
        line += f"  {format_params(trial.params)}"
    return line


def _activity(trial: Trial) -> str:
    if trial.progress is None:
        return f"  trial {trial.number}: building"
    at = trial.progress
    speed = f"{format_count(at.samples_per_second)} samples/s"
    return f"  trial {trial.number}: epoch {at.epoch}/{trial.max_epochs}, step {at.step}/{at.steps}, {speed}"


def _minutes_and_seconds(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"
