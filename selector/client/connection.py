"""The HTTP client of the SDK and the commands. A call fails with the error that the server sent."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import urllib3

from selector.errors import AdpickError, ErrorReply, Unavailable

_RETRYABLE = (408, 429)  # Request Timeout and Too Many Requests.


class Connection:
    """Threads may share it. Processes may not."""

    def __init__(
        self,
        url: str,
        tokens: str = "",
        *,
        connect_timeout_s: float = 5,
        pool: urllib3.PoolManager | None = None,
        advice: str = "",
    ) -> None:
        """`tokens` may be a server's comma-separated list. `advice` follows "no answer"."""
        if not url.startswith(("http://", "https://")):
            raise AdpickError("the server's URL must begin with http:// or https://")
        self.headers = {"content-type": "application/json"}
        if token := tokens.split(",")[0].strip():
            if not token.isprintable():
                raise AdpickError("the token has control characters in it")
            # The server compares UTF-8, and http.client sends a header as Latin-1.
            self.headers["authorization"] = f"Bearer {token}".encode().decode("latin-1")
        self._url = re.sub("//[^/]*@", "//", url).rstrip("/")  # Messages must show no password.
        self._connect_timeout_s = connect_timeout_s
        self._pool = pool or urllib3.PoolManager(maxsize=4)  # The SDK's two threads, and callers.
        self._advice = advice

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = 60,
        reply_type: Any = None,
    ) -> Any:
        """The reply's JSON as a `reply_type`. With none, the body of a success is ignored."""
        try:
            reply = self._pool.request(
                method,
                self._url + path,
                body=body,
                headers={**self.headers, **(headers or {})},
                timeout=urllib3.Timeout(
                    connect=min(self._connect_timeout_s, timeout_s), read=timeout_s
                ),
                retries=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            raise Unavailable(f"no answer from {self._url} ({cause}){self._advice}") from None
        if reply.status < 300:
            return reply_type and self._decode(reply, reply_type)
        problem = self._decode(reply, ErrorReply).error
        kind = Unavailable if reply.status >= 500 or reply.status in _RETRYABLE else AdpickError
        refusal = kind(problem.message, problem.code)
        refusal.status = reply.status
        raise refusal

    def _decode(self, reply: urllib3.BaseHTTPResponse, kind: Any) -> Any:
        try:
            return msgspec.json.decode(reply.data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            # JSON of the wrong shape in a success may be a newer server's: name the field.
            named = reply.status < 300 and isinstance(error, msgspec.ValidationError)
            message = f"{self._url} answered {reply.status}, and not as adpick does"
            raise Unavailable(f"{message}: {error}" if named else message) from None

    def close(self) -> None:
        self._pool.clear()
