"""Serves the dashboard's files, and plotly.js from the installed `plotly` package.

Litestar 2.25's static files never answer 304, and its gzip runs on the event loop each time.
"""

import functools
import gzip
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import xxhash
from litestar import Request, Response, get
from litestar.params import FromPath

from selector.errors import NotFound

_PATHS = ("/", "/assets/{name:str}")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

# The hash is that of the empty string: plotly.js adds its rules to an empty <style>.
_CSP = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def asset(request: Request[Any, Any, Any], name: FromPath[str] = "index.html") -> Response[bytes]:
    if not (path := _files().get(name)):
        raise NotFound(f"the dashboard has no file {name!r}")
    body, gzipped, etag = _read(path)
    headers = {
        "content-security-policy": _CSP,
        "cache-control": "no-cache",  # Revalidation keeps an upgrade from mixing versions.
        "etag": etag,
        "vary": "accept-encoding",
    }
    if request.headers.get("if-none-match") == etag:
        return Response(b"", status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        body, headers["content-encoding"] = gzipped, "gzip"
    return Response(body, media_type=_TYPES[path.suffix], headers=headers)


@functools.cache
def _files() -> dict[str, Path]:
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    paths = [plotly, *Path(__file__).with_name("static").iterdir()]
    return {path.name: path for path in paths if path.suffix in _TYPES}


@functools.cache
def _read(path: Path) -> tuple[bytes, bytes, str]:
    plain = path.read_bytes()
    return plain, gzip.compress(plain, 6), f'W/"{xxhash.xxh3_64_hexdigest(plain)}"'


# In a thread, so that compressing 5 MB for the first visitor does not stall select.
handlers = [get(path, include_in_schema=False, sync_to_thread=True)(asset) for path in _PATHS]
