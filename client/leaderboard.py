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


def leaderboard(status: SearchStatus, trials: Iterable[Trial], rows: int = 10) -> Table:
    sign = -1 if status.maximize else 1
    winner = status.best and status.best.number
    ranked = sorted(trials, key=lambda trial: (trial.number != winner, trial.score is None, sign * (trial.score or 0)))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("trial", status.objective, "epochs", "weights"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("state", no_wrap=True)
    table.add_column("parameters", overflow="fold")
    for trial in ranked[:rows]:
        cells = [str(trial.number), _scored(status, trial), f"{len(trial.curve)}/{trial.max_epochs}"]
        cells += [format_count(trial.parameter_count), trial.state, format_params(trial.params)]
        table.add_row(*map(plain, cells), style="bold" if trial.number == winner else "")
    if any(_is_level(status, trial) for trial in ranked[:rows]):
        table.caption, table.caption_justify = "~ cannot be told from the best on this validation data", "left"
    return table


def _scored(status: SearchStatus, trial: Trial) -> str:
    spread = "" if trial.spread is None else f" ±{trial.spread:.2g}"
    return f"{'~' * _is_level(status, trial)}{format_score(trial.score)}{spread}"


def _is_level(status: SearchStatus, trial: Trial) -> bool:
    best = status.best
    if best is None or status.margin is None or trial.score is None or trial.number == best.number:
        return False
    return abs(trial.score - best.score) <= status.margin


def plain(text: str) -> Text:
    """Users' text stays text: it is no markup, and holds no terminal codes."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text))


def format_score(score: float | None) -> str:
    if score is None:
        return "-"
    return f"{score:.4f}" if 0.01 <= abs(score) < 1000 else f"{score:.4g}"


def format_count(count: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return f"{count:.0f}"


def format_params(params: Params) -> str:
    return " ".join(f"{name}={_format_value(value)}" for name, value in params.items())


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
