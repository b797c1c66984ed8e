"""The dashboard's files, and Plotly's script from its installed package."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cnntune.spec.errors import SetupError

FOLDER = Path(__file__).parent / "dashboard"
PLOTLY = "plotly.min.js"
MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def asset_paths() -> dict[str, Path]:
    """The path of each of the dashboard's files, by its name. No other file is ever served."""
    plotly = find_spec("plotly")
    if plotly is None or plotly.origin is None:
        raise SetupError("The dashboard needs the plotly package. Install cnntune with its `server` extra.")
    own = {path.relative_to(FOLDER).as_posix(): path for path in FOLDER.rglob("*") if path.suffix in MEDIA_TYPES}
    return {**own, PLOTLY: Path(plotly.origin).parent / "package_data" / PLOTLY}


def asset_text(name: str) -> str:
    text = asset_paths()[name].read_text(encoding="utf-8")
    if name == "index.html":
        return text.replace("</head>", f"{_preloads()}{_map_style_guards()}</head>")
    return text


def _preloads() -> str:
    """Links to every module. Without them, the browser would find the modules one level of imports at a time."""
    modules = (name for name in asset_paths() if "/" in name)
    return "".join(f'<link rel="modulepreload" href="static/{name}">' for name in modules)


def _map_style_guards() -> str:
    """Empty elements with the ids of Plotly's styles for maps.

    Plotly inlines each such style unless its id is taken, and the content security policy would refuse that.
    """
    ids = re.findall(r'getElementById\("([0-9a-f]{64})"\)', asset_text(PLOTLY))
    return "".join(f'<template id="{each}"></template>' for each in ids)
