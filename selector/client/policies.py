"""The policies that a client uses, fetched on first use and kept fresh by a thread."""

import copy
import logging
import threading
import time
from collections.abc import Iterable

import msgspec

from selector.client.connection import Connection
from selector.errors import AdpickError, NotFound
from selector.limits import MAX_BATCH
from selector.policy.choice import Policy
from selector.policy.schema import PolicyQuery, PolicyUpdates

log = logging.getLogger("adpick.client")

_TIMEOUT_S = 2.0  # Short, because an ad request waits for an experiment's first fetch.


class PolicyCache:
    def __init__(self, connection: Connection, refresh_s: float) -> None:
        self.cached: dict[str | int, Policy] = {}
        self._refresh_s = refresh_s
        self._etags: dict[str, str] = {}  # Of every experiment that is polled; "" until cached.
        self._failure: AdpickError | None = None
        self._confirmed_at = time.monotonic()
        self.start(connection)

    def start(self, connection: Connection) -> None:
        """Also after a fork, which ends the thread and may leave a lock held."""
        self._connection = connection
        self._loading = threading.Lock()  # Callers that miss together make one request.
        self._updating = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="adpick-policies", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._closed.set()

    def wait_until_stopped(self) -> None:
        self._thread.join()
        self.cached.clear()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._confirmed_at

    def get(self, name: str) -> Policy:
        if name not in self.cached:
            self.load([name])
        return self.cached[name]

    def load(self, names: Iterable[str]) -> None:
        """While the server is failing, only the thread waits for it: callers fail at once."""
        if self._closed.is_set():
            raise AdpickError("the client is closed", "closed")
        with self._loading:
            missing = [name for name in names if name not in self.cached]
            if missing and (failure := self._failure):
                raise copy.copy(failure)  # Raising the same one would grow its traceback.
            if missing:
                self._update(missing)
        for name in missing:
            if name not in self.cached:
                raise NotFound(f"there is no experiment {name!r}", "unknown_experiment")

    def _poll(self) -> None:
        while not self._closed.wait(self._refresh_s):
            was_failing = self._failure is not None
            try:
                names = list(self._etags)
                for first in range(0, len(names), MAX_BATCH):
                    self._update(names[first : first + MAX_BATCH])
                self._confirmed_at = time.monotonic()
            except AdpickError as error:
                if not was_failing:
                    log.warning("adpick keeps choosing by the policies that it has: %s", error)
            except Exception:
                log.exception("adpick could not use a policy, and keeps the one that it has")

    def _update(self, names: list[str]) -> None:
        query = PolicyQuery({name: self._etags.setdefault(name, "") for name in names})
        body = msgspec.json.encode(query)
        try:
            updates = self._connection.request(
                "POST", "/v1/policies", body, timeout_s=_TIMEOUT_S, reply_type=PolicyUpdates
            )
        except AdpickError as error:
            self._failure = error
            raise
        self._failure = None
        with self._updating:
            self._apply(updates)

    def _apply(self, updates: PolicyUpdates) -> None:
        for update in updates.changed:
            name = update.document.experiment
            self.cached[name] = Policy(update.document)
            self._etags[name] = update.etag
        for name in updates.unknown:
            # A cached one stays: behind a balancer, this server may not have heard of it yet.
            if name not in self.cached:
                self._etags.pop(name, None)
