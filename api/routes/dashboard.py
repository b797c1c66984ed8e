"""The dashboard's files, which are public and hold no data, and the report that is made of them."""

import gzip
import hashlib
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from cnntune.api.assets import MEDIA_TYPES, asset_paths, asset_text
from cnntune.api.report.data import snapshot
from cnntune.api.report.page import report_html
from cnntune.api.routes.parameters import SearchId
from cnntune.api.service import TheService
from cnntune.spec.errors import NotFoundError

router = APIRouter()

# Plotly adds its rules to an empty <style> element. This is the hash of nothing.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self' blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
def get_dashboard(request: Request) -> Response:
    return get_asset(request, "index.html")


@router.get("/static/{name:path}", include_in_schema=False)
def get_asset(request: Request, name: str) -> Response:
    path = asset_paths().get(name)
    if path is None:
        raise NotFoundError("The dashboard has no such file.")
    tag, compressed = _compressed(name, path.stat().st_mtime_ns)
    headers = {**_HEADERS, "ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(
            compressed, headers={**headers, "Content-Encoding": "gzip"}, media_type=MEDIA_TYPES[path.suffix]
        )
    return Response(asset_text(name), headers=headers, media_type=MEDIA_TYPES[path.suffix])


@router.get("/v1/searches/{search_id}/report.html", response_class=HTMLResponse, tags=["results"])
def download_report(
    service: TheService,
    search_id: SearchId,
    importance: Annotated[bool, Query(description="True adds the parameters' importance, which is slower.")] = False,
) -> HTMLResponse:
    """Downloads the report: the search's pages of the dashboard as one file, which opens with no server and
    no network.
    """
    page = report_html(search_id, snapshot(service, search_id, importance=importance))
    return HTMLResponse(page, headers={"Content-Disposition": 'attachment; filename="report.html"'})


@lru_cache(maxsize=128)
def _compressed(name: str, _changed_at: int) -> tuple[str, bytes]:
    """A file's ETag and its gzipped content. The time of its last change is only there to renew the cache."""
    content = asset_text(name).encode()
    return f'W/"{hashlib.sha256(content).hexdigest()[:32]}"', gzip.compress(content, compresslevel=3)
