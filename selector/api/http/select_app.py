"""The outermost ASGI app. It answers the two select routes itself and passes on the rest."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import structlog

from selector.api.access import refuse_other_sites
from selector.api.http.bodies import Receive, decode, read_body
from selector.api.selection import check_batch
from selector.api.service import Service
from selector.errors import AdpickError, ErrorReply, TooLarge, Unavailable
from selector.limits import MAX_BATCH_REPLY_BYTES
from selector.policy.messages import Decision, SelectRequest

Send = Callable[[Any], Awaitable[None]]
App = Callable[[Any, Receive, Send], Awaitable[None]]

SELECT, SELECT_BATCH = "/v1/select", "/v1/select/batch"

_JSON = (b"content-type", b"application/json")
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")]}
_SLICE = 128  # Decisions of a batch that are made before other requests get their turn.

log = structlog.get_logger()


class _RawBatch(msgspec.Struct):
    requests: list[msgspec.Raw]


class _WrongMethod(AdpickError):
    status = 405
    code = "method_not_allowed"


_REQUEST = msgspec.json.Decoder(SelectRequest)
_BATCH = msgspec.json.Decoder(_RawBatch)
_encode = msgspec.json.Encoder().encode


def failure(error: Exception) -> AdpickError:
    """What the caller is told of an exception. One that we did not expect is logged instead."""
    if isinstance(error, AdpickError):
        return error
    log.error("a request failed", exc_info=error)
    return Unavailable("the server failed on this request; its log has the cause", "internal")


class Front:
    def __init__(self, service: Service, rest: App) -> None:
        self._refusal = service.meter.refusal
        self._rest = rest
        self._tokens = service.tokens
        self._guarded = service.tokens.guards("client")
        self._select = service.selection.select
        timers = service.meter.timers
        self._timers = {SELECT: timers["select"], SELECT_BATCH: timers["batch"]}

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path not in self._timers:
            return await self._pass_on(scope, receive, send)
        started = time.perf_counter()
        try:
            headers = dict(scope["headers"])
            if not self._tokens.complete:
                refuse_other_sites(headers)
            if scope["method"] != "POST":
                raise _WrongMethod(f"{path} takes POST")
            if self._guarded:
                self._tokens.check("client", headers.get(b"authorization"))
            body = await read_body(headers, receive)
            if path == SELECT:
                reply = _encode(self._select(decode(_REQUEST, body)))
            else:
                reply = await self._select_batch(body)
        except Exception as error:
            return await self._refuse(failure(error), send)
        fields = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": fields})
        await send({"type": "http.response.body", "body": reply})
        self._timers[path].observe(time.perf_counter() - started)

    async def _select_batch(self, body: bytes) -> bytes:
        requests = decode(_BATCH, body).requests
        check_batch(requests)
        parts = []
        size = 0
        for first in range(0, len(requests), _SLICE):
            if first:
                await asyncio.sleep(0)
            parts.append(_encode(list(map(self._entry, requests[first : first + _SLICE])))[1:-1])
            size += len(parts[-1])
            if size > MAX_BATCH_REPLY_BYTES:
                raise TooLarge(f"the reply would pass {MAX_BATCH_REPLY_BYTES:,} bytes: send fewer")
        return b'{"decisions":[%b]}' % b",".join(parts)

    def _entry(self, request: msgspec.Raw) -> Decision | ErrorReply:
        try:
            return self._select(_REQUEST.decode(request))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            return self._refusal(AdpickError(str(error)))
        except AdpickError as error:
            return self._refusal(error)

    async def _pass_on(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._tokens.complete:
            try:
                refuse_other_sites(dict(scope["headers"]))
            except AdpickError as error:
                return await self._refuse(error, send)
        if scope.get("method") == "HEAD":  # As uptime checks send. uvicorn leaves out the body.
            scope = scope | {"method": "GET"}
        await self._rest(scope, receive, send)

    async def _refuse(self, error: AdpickError, send: Send) -> None:
        reply = _encode(self._refusal(error))
        length = (b"content-length", b"%d" % len(reply))
        fields = [_JSON, length, *_ERROR_HEADERS.get(error.status, [])]
        await send({"type": "http.response.start", "status": error.status, "headers": fields})
        await send({"type": "http.response.body", "body": reply})
