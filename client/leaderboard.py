"""Trials as a table for a terminal or a notebook."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from cnntune.spec.base import Params
from cnntune.spec.wire.payloads import SearchStatus, Trial


def rank_key(status: SearchStatus, trial: Trial) -> tuple[bool, bool, float]:
    """Sorts trials from the best to the worst: the winner, the others by score, and then those without one."""
    sign = -1 if status.maximize else 1
    return not is_winner(status, trial), trial.score is None, sign * (trial.score or 0)


def is_winner(status: SearchStatus, trial: Trial) -> bool:
    return status.best is not None and status.best.number == trial.number


def leaderboard(status: SearchStatus, trials: Iterable[Trial], rows: int = 10) -> Table:
    """A table of the best trials, with the winner in bold."""
    ranked = sorted(trials, key=lambda trial: rank_key(status, trial))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("trial", status.objective, "epochs", "weights"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("state", no_wrap=True)
    table.add_column("parameters", overflow="fold")
    for trial in ranked[:rows]:
        cells = [str(trial.number), _score_cell(status, trial), f"{len(trial.curve)}/{trial.max_epochs}"]
        cells += [format_count(trial.parameter_count), trial.state, format_params(trial.params)]
        style = "bold" if is_winner(status, trial) else ""
        table.add_row(*map(plain, cells), style=style)
    if any(_ties_with_best(status, trial) for trial in ranked[:rows]):
        table.caption = "~ cannot be told from the best on this validation data"
        table.caption_justify = "left"
    return table


def _score_cell(status: SearchStatus, trial: Trial) -> str:
    cell = format_score(trial.score)
    if _ties_with_best(status, trial):
        cell = f"~{cell}"
    if trial.spread is not None:
        cell += f" ±{trial.spread:.2g}"
    return cell


def _ties_with_best(status: SearchStatus, trial: Trial) -> bool:
    best = status.best
    if best is None or status.margin is None or trial.score is None or trial.number == best.number:
        return False
    return abs(trial.score - best.score) <= status.margin


def plain(text: str) -> Text:
    """Makes a user's text safe to print: it is not read as markup, and its terminal codes become question marks."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text))


def format_score(score: float | None) -> str:
    if score is None:
        return "-"
    if 0.01 <= abs(score) < 1000:
        return f"{score:.4f}"
    return f"{score:.4g}"


def format_count(count: float) -> str:
    """A number in three digits and a unit, such as 1.25M."""
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        # From 999,500 on, three digits would round to 1e+03k.
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return f"{count:.0f}"


def format_params(params: Params) -> str:
    return " ".join(f"{name}={_format_value(value)}" for name, value in params.items())


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"))
