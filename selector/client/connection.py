"""Calls to the server, which fail with the error that the server named."""

import msgspec
import urllib3

from selector.errors import AdpickError, Unavailable

_CONNECT_TIMEOUT_S = 1.0
_WORTH_RETRYING = (408, 429)


class _Problem(msgspec.Struct):
    code: str
    message: str


class _ErrorReply(msgspec.Struct):
    error: _Problem


class Connection:
    """Threads may share it. Processes may not."""

    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise AdpickError("the server's URL must begin with http:// or https://")
        headers = {"Content-Type": "application/json"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise AdpickError("the client token must be printable ASCII")
            headers["Authorization"] = f"Bearer {token}"
        self._url = url.rstrip("/")
        self._pool = urllib3.PoolManager(headers=headers, maxsize=4, retries=False)

    def post(self, path: str, body: bytes, timeout_s: float) -> bytes:
        timeout = urllib3.Timeout(connect=min(_CONNECT_TIMEOUT_S, timeout_s), read=timeout_s)
        try:
            reply = self._pool.request("POST", self._url + path, body=body, timeout=timeout)
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"the adpick server did not answer: {error}") from None
        if reply.status >= 300:
            raise _refusal(reply.status, reply.data)
        return reply.data

    def close(self) -> None:
        self._pool.clear()


def _refusal(status: int, body: bytes) -> AdpickError:
    try:
        problem = msgspec.json.decode(body, type=_ErrorReply).error
    except msgspec.DecodeError:
        return Unavailable(f"something other than adpick answered, with status {status}")
    kind = Unavailable if status >= 500 or status in _WORTH_RETRYING else AdpickError
    error = kind(problem.message, problem.code)
    error.status = status
    return error
