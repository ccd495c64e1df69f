"""Events on their way to the server, in a bounded buffer that a thread empties."""

import logging
import math
import threading
import time
from bisect import bisect
from collections import defaultdict
from itertools import accumulate
from typing import Literal

from selector.client.connection import Connection
from selector.errors import AdpickError
from selector.limits import MAX_BATCH, MAX_BODY_BYTES

log = logging.getLogger("adpick.client")

Kind = Literal["impressions", "clicks", "outcomes"]

_TIMEOUT_S = 15.0  # Longer than the server waits for Kafka, so that its own error arrives.
_LINGER_S = 0.05  # As Kafka's linger.ms: events gather for this long into one request.
_RETRY_S = 0.5  # A failing server gets two requests a second from each client.
_WARNING_GAP_S = 10.0  # An outage logs each warning this often, not once for each event.
_BATCH_BYTES = MAX_BODY_BYTES // 4  # Well under the limit, and above the largest event.
_NEVER_ACCEPTED = (400, 413)  # The batch itself is at fault, so a retry cannot help.


class Outbox:
    """An event leaves once Kafka has it. Sending it twice is harmless, so failures are retried.

    Two threads run while there are events. The sender is a daemon, so that a request which hangs
    holds nothing up. The other is not: a process that ends without `close` waits for the events,
    even a multiprocessing child, which runs no exit handlers.
    """

    def __init__(self, connection: Connection, max_bytes: int, close_timeout_s: float) -> None:
        self.dropped = 0
        self._connection = connection
        self._max_bytes = max_bytes
        self._patience_s = max(close_timeout_s, _RETRY_S)  # Enough for one attempt.
        self._events: list[tuple[Kind, bytes]] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._sending = threading.Lock()
        self._closed = threading.Event()
        self._sender: threading.Thread | None = None
        self._sent_at = -math.inf
        self._failure: object = "the server did not answer"
        self._warned_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._events)

    def add(self, kind: Kind, event: bytes) -> bool:
        with self._lock:
            if self._closed.is_set():
                raise AdpickError("the client is closed", "closed")
            if self._bytes + len(event) <= self._max_bytes:
                self._events.append((kind, event))
                self._bytes += len(event)
                if self._sender is None:
                    self._start()
                return True
            self.dropped += 1
        self._warn("adpick drops events because its buffer is full; %d so far", self.dropped)
        return False

    def flush(self) -> None:
        """Sends the events that are here now."""
        with self._sending:
            events = self._events
            left = len(events)
            while left > 0 and events is self._events:
                left -= self._send_batch(events)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            sender = self._sender
        if sender:
            self._drain(sender)

    def _start(self) -> None:
        sender = threading.Thread(target=self._send, name="adpick-events", daemon=True)
        sender.start()
        self._sender = sender
        threading.Thread(target=self._delay_exit, args=[sender], daemon=False).start()

    def _send(self) -> None:
        while True:
            self._closed.wait(_LINGER_S)
            with self._lock:
                if self._sender is not threading.current_thread():
                    return
                if not self._events:
                    self._sender = None
                    return
            try:
                self.flush()
            except AdpickError as error:
                self._failure = error
                self._warn("adpick could not send events, and keeps trying: %s", error)
                time.sleep(_RETRY_S)

    def _delay_exit(self, sender: threading.Thread) -> None:
        while self._sender is sender and threading.main_thread().is_alive():
            sender.join(_LINGER_S)
        self._drain(sender)

    def _drain(self, sender: threading.Thread) -> None:
        """Waits for as long as the server keeps taking events, then gives up on the rest."""
        began = time.monotonic()
        while self._sender is sender:
            left_s = max(began, self._sent_at) + self._patience_s - time.monotonic()
            if left_s <= 0:
                return self._abandon(sender)
            sender.join(min(left_s, _LINGER_S))

    def _abandon(self, sender: threading.Thread) -> None:
        """A request that is under way keeps the old list, and can no longer change the new one."""
        with self._lock:
            if self._sender is not sender:
                return
            count = len(self._events)
            self._events, self._bytes, self._sender = [], 0, None
            self.dropped += count
        if count:
            log.error("adpick gave up on %d events: %s", count, self._failure)

    def _send_batch(self, events: list[tuple[Kind, bytes]]) -> int:
        batch = events[:MAX_BATCH]
        ends = list(accumulate([len(event) for _, event in batch]))
        del batch[bisect(ends, _BATCH_BYTES) :]
        size = ends[len(batch) - 1]
        try:
            self._connection.request("POST", "/v1/events", _body(batch), timeout_s=_TIMEOUT_S)
        except AdpickError as error:
            if error.status in _NEVER_ACCEPTED:
                self._remove(events, len(batch), size, dropped=True)
                log.error("adpick gave up on %d events: %s", len(batch), error)
            raise
        self._remove(events, len(batch), size)
        self._sent_at = time.monotonic()
        return len(batch)

    def _remove(self, events: object, count: int, size: int, dropped: bool = False) -> None:
        with self._lock:
            if events is self._events:
                del self._events[:count]
                self._bytes -= size
                self.dropped += count * dropped

    def _warn(self, message: str, detail: object) -> None:
        now = time.monotonic()
        if now >= self._warned_at.get(message, -math.inf) + _WARNING_GAP_S:
            self._warned_at[message] = now
            log.warning(message, detail)


def _body(batch: list[tuple[Kind, bytes]]) -> bytes:
    lists: dict[Kind, list[bytes]] = defaultdict(list)
    for kind, event in batch:
        lists[kind].append(event)
    fields = (b'"%b":[%b]' % (kind.encode(), b",".join(lists[kind])) for kind in lists)
    return b"{%b}" % b",".join(fields)
