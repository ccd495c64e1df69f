"""The outermost ASGI app. For speed it answers the two select routes itself, without Litestar."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from selector.api.access import Tokens, refuse_other_sites
from selector.api.errors import public_error
from selector.api.http.bodies import Receive, decode, read_body
from selector.api.metrics import ServerMetrics
from selector.api.select_service import SelectService, answer_batch
from selector.errors import AdpickError, ErrorReply
from selector.policy.messages import Decision, SelectRequest

Send = Callable[[Any], Awaitable[None]]
App = Callable[[Any, Receive, Send], Awaitable[None]]

SELECT, SELECT_BATCH = "/v1/select", "/v1/select/batch"

_JSON = (b"content-type", b"application/json")
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")]}
_CHUNK_SIZE = 128  # At about 1.3 µs a decision, other requests wait under 0.2 ms.


class _RawBatch(msgspec.Struct):
    requests: list[msgspec.Raw]


class _WrongMethod(AdpickError):
    status = 405
    code = "method_not_allowed"


_REQUEST = msgspec.json.Decoder(SelectRequest)
_BATCH = msgspec.json.Decoder(_RawBatch)
_encode = msgspec.json.Encoder().encode


class SelectApp:
    def __init__(
        self, service: SelectService, tokens: Tokens, metrics: ServerMetrics, rest: App
    ) -> None:
        self._select = service.select
        self._tokens = tokens
        self._guarded = tokens.guards("client")
        self._count_error = metrics.count_error
        latencies = metrics.latencies
        self._latencies = {SELECT: latencies["select"], SELECT_BATCH: latencies["batch"]}
        self._rest = rest

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path not in self._latencies:
            return await self._pass_on(scope, receive, send)
        started = time.perf_counter()
        try:
            headers = dict(scope["headers"])
            if not self._tokens.both_set:
                refuse_other_sites(headers)
            if scope["method"] != "POST":
                raise _WrongMethod(f"{path} takes POST")
            if self._guarded:
                self._tokens.check("client", headers.get(b"authorization"))
            body = await read_body(headers, receive)
            if path == SELECT:
                reply = _encode(self._select(decode(_REQUEST, body)))
            else:
                chunks = await answer_batch(decode(_BATCH, body).requests, self._chunk, _CHUNK_SIZE)
                reply = b'{"decisions":[%b]}' % b",".join(chunks)
        except Exception as error:
            return await self._refuse(public_error(error), send)
        fields = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": fields})
        await send({"type": "http.response.body", "body": reply})
        self._latencies[path].observe(time.perf_counter() - started)

    def _chunk(self, requests: Sequence[msgspec.Raw]) -> bytes:
        return _encode(list(map(self._entry, requests)))[1:-1]  # Without the list's brackets.

    def _entry(self, request: msgspec.Raw) -> Decision | ErrorReply:
        try:
            return self._select(_REQUEST.decode(request))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            return self._count_error(AdpickError(str(error)))
        except AdpickError as error:
            return self._count_error(error)

    async def _pass_on(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._tokens.both_set:
            try:
                refuse_other_sites(dict(scope["headers"]))
            except AdpickError as error:
                return await self._refuse(error, send)
        if scope.get("method") == "HEAD":  # Uptime checks send it. uvicorn leaves out the body.
            scope = scope | {"method": "GET"}
        await self._rest(scope, receive, send)

    async def _refuse(self, error: AdpickError, send: Send) -> None:
        reply = _encode(self._count_error(error))
        length = (b"content-length", b"%d" % len(reply))
        fields = [_JSON, length, *_ERROR_HEADERS.get(error.status, [])]
        await send({"type": "http.response.start", "status": error.status, "headers": fields})
        await send({"type": "http.response.body", "body": reply})
