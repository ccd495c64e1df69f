"""The server, as the operating commands reach it."""

from typing import Any
from urllib.parse import quote

import httpx

from selector.errors import AdpickError, Unavailable
from selector.settings import Settings

_TIMEOUT = httpx.Timeout(60, connect=5)


class Remote:
    def __init__(self, settings: Settings) -> None:
        token = settings.admin_token or settings.client_token
        # A server's list of tokens works too: any of them is accepted.
        first = token.get_secret_value().split(",")[0].strip() if token else ""
        if not first.isprintable():
            raise AdpickError("the token has control characters in it")
        self._url = _parsed(settings.url)
        self._http = httpx.Client(
            base_url=self._url,
            headers={b"authorization": b"Bearer " + first.encode()} if first else None,
            timeout=_TIMEOUT,
            trust_env=self._url.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def call(self, method: str, *parts: str, **options: Any) -> Any:
        """The JSON reply from /v1/experiments/PARTS. Raises the server's error as our own."""
        # A path's dots and slashes mean something; a name's do not.
        if any(part in ("", ".", "..") or "/" in part for part in parts):
            raise AdpickError(f"{parts[0]!r} cannot be the name of an experiment")
        path = "/".join(["/v1/experiments", *(quote(p, errors="replace") for p in parts)])
        place = self._url.copy_with(userinfo=b"")
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Unavailable(
                f"no answer from {place} ({error}). Is `adpick serve` running there? "
                "Set ADPICK_URL or --url to use another server."
            ) from None
        try:
            reply = response.json()
            if response.is_success:
                return reply
            kind = Unavailable if response.status_code == 503 else AdpickError
            raise kind(reply["error"]["message"], reply["error"]["code"])
        except (ValueError, LookupError, TypeError):
            message = f"{place} answered {response.status_code}, and not as adpick does"
            raise Unavailable(message) from None


def _parsed(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise AdpickError(f"ADPICK_URL is not a URL: {error}") from None
    return url
