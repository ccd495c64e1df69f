"""Serves the dashboard's files, and plotly.js from the installed `plotly` package."""

import functools
import gzip
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import xxhash
from litestar import Response, get
from litestar.params import FromPath

from selector.api.http.routes.dependencies import AnyRequest
from selector.errors import NotFound

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

# The hash is that of the empty string: plotly.js adds its rules to an empty <style>.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class _File:
    plain: bytes
    gzipped: bytes
    etag: str


# Both run in a thread, so that compressing 5 MB for the first visitor does not stall select.
@get("/", include_in_schema=False, sync_to_thread=True)
def page(request: AnyRequest) -> Response[bytes]:
    return _reply(request, "index.html")


@get("/assets/{name:str}", include_in_schema=False, sync_to_thread=True)
def asset(request: AnyRequest, name: FromPath[str]) -> Response[bytes]:
    return _reply(request, name)


def _reply(request: AnyRequest, name: str) -> Response[bytes]:
    if not (path := _paths().get(name)):
        raise NotFound(f"the dashboard has no file {name!r}")
    file = _read(path)
    headers = {
        "content-security-policy": _POLICY,
        "cache-control": "no-cache",  # Asking each time keeps an upgrade from mixing versions.
        "etag": file.etag,
        "vary": "accept-encoding",
    }
    if request.headers.get("if-none-match") == file.etag:
        return Response(b"", status_code=304, headers=headers)
    body = file.plain
    if "gzip" in request.headers.get("accept-encoding", ""):
        body, headers["content-encoding"] = file.gzipped, "gzip"
    return Response(body, media_type=_TYPES[path.suffix], headers=headers)


@functools.cache
def _paths() -> dict[str, Path]:
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    paths = [plotly, *Path(__file__).with_name("static").iterdir()]
    return {path.name: path for path in paths if path.suffix in _TYPES}


@functools.cache
def _read(path: Path) -> _File:
    plain = path.read_bytes()
    return _File(plain, gzip.compress(plain, 6), f'W/"{xxhash.xxh3_64_hexdigest(plain)}"')


handlers = [page, asset]
