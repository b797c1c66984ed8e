"""`report.html`: the dashboard's own modules, Plotly and a search's data in one file."""

import base64
import hashlib
import json
import posixpath
import re
from typing import Any

from pydantic_core import to_json

from cnntune.api.assets import PLOTLY, asset_text

_ENTRY = "report.js"
_IMPORT = re.compile(r'(?<=from ")\.[^"]+\.js(?=";)')
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>cnntune report</title>
<style>{style}</style>
</head>
<body data-search="{search_id}">
<noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="snapshot">{snapshot}</script>
<script>{plotly}</script>
<script type="importmap">{imports}</script>
<script type="module">{start}</script>
</body>
</html>
"""


def report_html(search_id: str, snapshot: dict[str, Any]) -> str:
    """The report's page. Its content security policy allows only its own scripts, and no network."""
    scripts = {
        "plotly": asset_text(PLOTLY),
        "imports": json.dumps({"imports": _modules()}),
        "start": f'import "{_ENTRY}";',
    }
    hashes = " ".join(f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'" for text in scripts.values())
    return _PAGE.format(
        policy=f"default-src 'none'; script-src data: {hashes}; style-src 'unsafe-inline'; img-src blob: data:",
        style=asset_text("base.css") + asset_text("parts.css"),
        search_id=search_id,
        # Users' text must not be able to end the element.
        snapshot=to_json(snapshot, inf_nan_mode="null").decode().replace("<", "\\u003c"),
        **scripts,
    )


def _modules() -> dict[str, str]:
    """Each module that the entry needs, as a data URL. A data URL has no folder, so imports become bare names."""
    modules: dict[str, str] = {}
    wanted = [_ENTRY]
    while wanted:
        name = wanted.pop()
        if name not in modules:
            source, imported = _with_bare_imports(name)
            modules[name] = f"data:text/javascript;base64,{_base64(source.encode())}"
            wanted += imported
    return modules


def _with_bare_imports(name: str) -> tuple[str, list[str]]:
    """A module's source with each relative import replaced by a name, and those names."""

    def bare(found: re.Match[str]) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(name), found[0]))

    source = asset_text(name)
    return _IMPORT.sub(bare, source), [bare(found) for found in _IMPORT.finditer(source)]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
