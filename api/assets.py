"""The dashboard's files, and Plotly's script from its installed package."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).parent / "dashboard"
PLOTLY = "plotly.min.js"
MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def asset_paths() -> dict[str, Path]:
    """By name. Nothing else is ever served."""
    plotly = find_spec("plotly")
    assert plotly is not None and plotly.origin is not None  # noqa: PT018
    own = {path.relative_to(FOLDER).as_posix(): path for path in FOLDER.rglob("*") if path.suffix in MEDIA_TYPES}
    return {**own, PLOTLY: Path(plotly.origin).parent / "package_data" / PLOTLY}


def asset_text(name: str) -> str:
    text = asset_paths()[name].read_text(encoding="utf-8")
    return _without_map_styles(text) if name == "index.html" else text


def _without_map_styles(page: str) -> str:
    """Plotly inlines styles for maps, which the content security policy would refuse, unless their id is taken."""
    ids = re.findall(r'getElementById\("([0-9a-f]{64})"\)', asset_text(PLOTLY))
    return page.replace("</head>", "".join(f'<template id="{each}"></template>' for each in ids) + "</head>")
