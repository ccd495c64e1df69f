"""uvicorn's HTTP/1.1 protocol, with limits on size and time, and a short way for select.

A small select is held back from uvicorn, and answered in the parser's callback with no ASGI scope
or task. Any other request, and a held one that fails or must wait its turn, is handed over as if it
had just been parsed. This rests on uvicorn's internals, so pyproject.toml bounds its version.
"""

import asyncio
import math
from time import perf_counter

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from selector.api.http.select_app import SELECT, SelectApp
from selector.api.select_service import LARGE_BYTES, SLICE_S
from selector.errors import AdpickError, ErrorReply
from selector.limits import MAX_HEADER_BYTES

REQUEST_S = 30.0  # For a request to arrive whole, and for a new connection to begin one.
KEEP_ALIVE_S = 120  # Longer than clients' pools keep idle connections, so that they close first.
_CHECKS = 15  # In each REQUEST_S. A timer for each request would cost a tenth of a select.

_SELECT = SELECT.encode()
_REPLY = b"HTTP/1.1 200 OK\r\n%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class SelectProtocol(HttpToolsProtocol):
    app: SelectApp
    _head_bytes: int | None = None  # So far, while a head is arriving.
    _held: dict[bytes, bytes] | None = None  # The headers of the request that is held back,
    _body = b""  # and its body so far.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._read_at = perf_counter()
        self._expires_at = self._read_at + REQUEST_S
        self._unsent_bytes = 0
        self._check_time()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._read_at = perf_counter()
        # The read in which a head begins may hold earlier requests too, so it is not counted.
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes and self._head_bytes > MAX_HEADER_BYTES:
            self.send_400_response(f"a request's headers have at most {MAX_HEADER_BYTES:,} bytes")

    def send_400_response(self, msg: str) -> None:
        """uvicorn's own is in plain text."""
        body = msgspec.json.encode(ErrorReply.of(AdpickError(msg)))
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n"
            b"connection: close\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()

    def _check_time(self) -> None:
        """The time does not run out while the app is at work, or the caller is taking a reply."""
        now, unsent, cycle = perf_counter(), self.transport.get_write_buffer_size(), self.cycle
        working = cycle and not cycle.response_complete and (self.pipeline or not cycle.more_body)
        if unsent != self._unsent_bytes or (working and not unsent):
            self._expires_at = max(self._expires_at, now + REQUEST_S)
        self._unsent_bytes = unsent
        self._timer = self.loop.call_later(REQUEST_S / _CHECKS, self._check_time)
        if now > self._expires_at:
            self.transport.abort()

    def on_message_begin(self) -> None:
        self.url, self.headers, self.expect_100_continue = b"", [], False
        self._head_bytes = 0
        self._expires_at = self._read_at + REQUEST_S

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        parser, headers = self.parser, dict(self.headers)
        if (
            self.url == _SELECT
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not parser.should_upgrade()
            and not self.expect_100_continue
            and self.deadline == math.inf  # Otherwise the server is draining.
            and b"host" in headers
            and len(headers) == len(self.headers)
            and int(headers.get(b"content-length", LARGE_BYTES)) < LARGE_BYTES
        ):
            self._held, self._body = headers, b""
        else:
            self._start_cycle()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._body += body

    def on_message_complete(self) -> None:
        self._expires_at = self._read_at + KEEP_ALIVE_S
        if self._held is not None and self._answer_at_once(self._held):
            self._held = None
        else:
            self._hand_over()
            super().on_message_complete()

    def _answer_at_once(self, headers: dict[bytes, bytes]) -> bool:
        """Not before an earlier reply, into a full buffer, or for longer than a time slice."""
        now, behind = perf_counter(), self.cycle is not None and not self.cycle.response_complete
        if behind or self.flow.write_paused or now > self._read_at + SLICE_S:
            return False
        if reply := self.app.select_at_once(headers, self._body, now):
            date = b"".join([b"%b: %b\r\n" % each for each in self.server_state.default_headers])
            self.transport.write(_REPLY % (date, len(reply), reply))
        return reply is not None

    def retire(self, within: float) -> None:
        self._hand_over()
        super().retire(within)

    def _hand_over(self) -> None:
        if self._held is not None:
            self._held = None
            self._start_cycle()
            super().on_body(self._body)

    def _start_cycle(self) -> None:
        url, headers, expects = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.expect_100_continue = url, expects
        self.headers += headers
        super().on_headers_complete()
