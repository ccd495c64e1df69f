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

    The thread runs only while there are events, and is no daemon. A process that ends without
    `close` therefore waits for them, even a multiprocessing child, which runs no exit handlers.
    """

    def __init__(self, connection: Connection, max_bytes: int, close_timeout_s: float) -> None:
        self.dropped = 0
        self._connection = connection
        self._max_bytes = max_bytes
        self._close_timeout_s = close_timeout_s
        self._events: list[tuple[Kind, bytes]] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._sending = threading.Lock()  # Held by whoever may remove events.
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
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
                if self._thread is None:
                    thread = threading.Thread(target=self._run, name="adpick-events", daemon=False)
                    thread.start()
                    self._thread = thread
                return True
            self.dropped += 1
        self._warn("adpick drops events because its buffer is full; %d so far", self.dropped)
        return False

    def flush(self, timeout_s: float = _TIMEOUT_S) -> None:
        """Sends the events that are here now."""
        with self._sending:
            left = len(self._events)
            while left > 0:
                left -= self._send_batch(timeout_s)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            thread = self._thread
        if thread:
            thread.join()

    def _run(self) -> None:
        give_up_at = math.inf
        while True:
            self._closed.wait(_LINGER_S)
            with self._lock:
                if not self._events:
                    self._thread = None
                    return
            if self._closed.is_set() or not threading.main_thread().is_alive():
                give_up_at = min(give_up_at, time.monotonic() + self._close_timeout_s)
            if self._try_flush(give_up_at):
                give_up_at = math.inf

    def _try_flush(self, give_up_at: float) -> bool:
        try:
            self.flush(min(_TIMEOUT_S, max(give_up_at - time.monotonic(), _RETRY_S)))
        except AdpickError as error:
            if time.monotonic() < give_up_at:
                self._warn("adpick could not send events, and keeps trying: %s", error)
                time.sleep(_RETRY_S)
                return False
            with self._sending:
                self._discard(len(self._events), error)
        return True

    def _send_batch(self, timeout_s: float) -> int:
        batch = self._events[:MAX_BATCH]
        del batch[bisect(list(accumulate(len(event) for _, event in batch)), _BATCH_BYTES) :]
        lists: dict[Kind, list[bytes]] = defaultdict(list)
        for kind, event in batch:
            lists[kind].append(event)
        fields = (b'"%b":[%b]' % (kind.encode(), b",".join(lists[kind])) for kind in lists)
        body = b"{%b}" % b",".join(fields)
        try:
            self._connection.request("POST", "/v1/events", body, timeout_s=timeout_s)
        except AdpickError as error:
            if error.status in _NEVER_ACCEPTED:
                self._discard(len(batch), error)
            raise
        self._remove(len(batch))
        return len(batch)

    def _discard(self, count: int, error: AdpickError) -> None:
        self._remove(count)
        if count:
            with self._lock:
                self.dropped += count
            log.error("adpick gave up on %d events: %s", count, error)

    def _remove(self, count: int) -> None:
        size = sum(len(event) for _, event in self._events[:count])
        with self._lock:
            del self._events[:count]
            self._bytes -= size

    def _warn(self, message: str, detail: object) -> None:
        now = time.monotonic()
        if now >= self._warned_at.get(message, -math.inf) + _WARNING_GAP_S:
            self._warned_at[message] = now
            log.warning(message, detail)
