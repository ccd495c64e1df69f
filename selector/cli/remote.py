"""The server, as the operating commands reach it."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from selector.client.connection import Connection
from selector.errors import AdpickError
from selector.settings import Settings

_ADVICE = ". Is `adpick serve` running there? Set ADPICK_URL or --url to use another server."


class Remote:
    def __init__(self, settings: Settings) -> None:
        token = settings.admin_token or settings.client_token
        tokens = token.get_secret_value() if token else ""
        url = _parse(settings.url, "ADPICK_URL")
        self._connection = Connection(url.geturl(), tokens, pool=_proxy(url), advice=_ADVICE)
        self._connection.headers |= urllib3.make_headers(basic_auth=_login(url))

    def call(
        self,
        method: str,
        *parts: str,
        body: Any = None,
        dry_run: bool = False,
        query: Mapping[str, object] | None = None,
        under: str = "experiments",
        **options: Any,
    ) -> Any:
        """The JSON reply from /v1/UNDER/PARTS."""
        # A path's dots and slashes mean something; a name's do not.
        if any(part in ("", ".", "..") or "/" in part for part in parts):
            raise AdpickError(f"{parts[0]!r} cannot be a name")
        path = "/".join([f"/v1/{under}", *(quote(p, errors="replace") for p in parts)])
        given = {"dry_run": "true" if dry_run else None, **(query or {})}
        if pairs := {key: value for key, value in given.items() if value is not None}:
            path += f"?{urlencode(pairs, errors='replace')}"
        content = None if method == "GET" else encode_json(body)
        return self._connection.request(method, path, content, reply_type=Any, **options)


def encode_json(body: Any) -> bytes:
    try:
        return json.dumps(body, allow_nan=False, default=lambda date: date.isoformat()).encode()
    except ValueError:
        raise AdpickError("nan and inf are not allowed") from None


def _proxy(url: SplitResult) -> urllib3.ProxyManager | None:
    """By HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, which urllib3 does not read."""
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    local = url.hostname in ("localhost", "127.0.0.1", "::1")
    if not address or local or proxy_bypass(url.netloc.rpartition("@")[2]):
        return None
    proxy = _parse(address, "the proxy")
    headers = urllib3.make_headers(proxy_basic_auth=_login(proxy))
    return urllib3.ProxyManager(proxy.geturl(), proxy_headers=headers)


def _parse(text: str, source: str) -> SplitResult:
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        _ = url.port  # Reading it checks it.
    except ValueError as error:
        raise AdpickError(f"{source} is not a URL: {error}") from None
    if url.scheme not in ("http", "https"):
        raise AdpickError(f"{source} must begin with http:// or https://")
    return url


def _login(url: SplitResult) -> str | None:
    """The URL's user and password, byte for byte: urllib3 encodes them as Latin-1."""
    login = f"{url.username or ''}:{url.password or ''}"
    return None if login == ":" else unquote(login.encode(), "latin-1")
