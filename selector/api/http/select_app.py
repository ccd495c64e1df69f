"""The outermost ASGI app. For speed it answers the two select routes itself, without Litestar."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from selector.api.access import Caller, Tokens, refuse_other_sites
from selector.api.errors import public_error
from selector.api.http.bodies import Receive, read_body
from selector.api.http.select_json import ENTRY, SINGLE, encode, read_batch, read_request
from selector.api.metrics import ServerMetrics
from selector.api.select_service import SelectService
from selector.errors import AdpickError

Send = Callable[[Any], Awaitable[None]]
App = Callable[[Any, Receive, Send], Awaitable[None]]
Headers = Mapping[bytes, bytes]

SELECT, SELECT_BATCH = "/v1/select", "/v1/select/batch"

_JSON = (b"content-type", b"application/json")
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")]}


class _WrongMethod(AdpickError):
    status = 405
    code = "method_not_allowed"


class SelectApp:
    def __init__(
        self, service: SelectService, tokens: Tokens, metrics: ServerMetrics, rest: App
    ) -> None:
        self._service = service
        self._tokens = tokens
        self._count_error = metrics.count_error
        latencies = metrics.latencies
        self._latencies = {SELECT: latencies["select"], SELECT_BATCH: latencies["batch"]}
        self._rest = rest

    def select_at_once(self, headers: Headers, body: bytes, started: float) -> bytes | None:
        """The reply to a small POST to SELECT, or None if it must take the way through ASGI."""
        try:
            caller = self._admit(headers)
            reply = encode(self._service.select(read_request(body), caller))
        except Exception:  # It will be raised again there, and nothing has been counted.
            return None
        self._latencies[SELECT].observe(time.perf_counter() - started)
        return reply

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path not in self._latencies:
            return await self._pass_on(scope, receive, send)
        started = time.perf_counter()
        try:
            reply = await self._answer(scope, receive)
        except Exception as error:
            return await self._refuse(public_error(error), send)
        await _respond(send, 200, reply)
        self._latencies[path].observe(time.perf_counter() - started)

    def _admit(self, headers: Headers) -> Caller:
        if not self._tokens.both_set:
            refuse_other_sites(headers)
        return self._tokens.check("client", headers.get(b"authorization"))

    async def _answer(self, scope: Any, receive: Receive) -> bytes:
        if scope["method"] != "POST":
            raise _WrongMethod(f"{scope['path']} takes POST")
        headers = dict(scope["headers"])
        caller = self._admit(headers)
        body = await read_body(headers, receive)
        if scope["path"] == SELECT:
            return encode(await self._service.answer(SINGLE, body, caller))
        entries = await self._service.answer_batch(ENTRY, read_batch(body), caller)
        return b'{"decisions":[%b]}' % b",".join(entries)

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
        await _respond(send, error.status, encode(self._count_error(error)))


async def _respond(send: Send, status: int, body: bytes) -> None:
    headers = [_JSON, (b"content-length", b"%d" % len(body)), *_ERROR_HEADERS.get(status, ())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
