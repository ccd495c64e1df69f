"""What the two clients share: everything that never waits for the network."""

import os
import time
import weakref
from collections.abc import Iterable, Mapping

from selector.client.connection import Connection
from selector.client.outbox import Outbox
from selector.client.policies import PolicyCache
from selector.client.values import Id, encode_event
from selector.errors import AdpickError
from selector.events.schema import (
    Click,
    Impression,
    OutcomeEvent,
    decode_click,
    decode_impression,
    decode_outcome,
)
from selector.policy.messages import Ad, Decision

_CONNECT_TIMEOUT_S = 1  # Ample within a data centre, where the server should be.
_OPEN: weakref.WeakSet[BaseClient] = weakref.WeakSet()


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        experiments: Iterable[Id] = (),
        refresh_s: float = 0.5,
        idle_s: float = 600.0,
        max_buffer_bytes: int = 32 * 1024 * 1024,
        close_timeout_s: float = 10.0,
    ) -> None:
        """`url` and `token` default to ADPICK_URL and ADPICK_CLIENT_TOKEN.

        The policies of `experiments` are fetched on entering the `with` block, and any other on its
        first use, to be dropped after `idle_s` with none. Closing waits `close_timeout_s` for a
        server that does not take the last events.
        """
        if not refresh_s > 0:
            raise AdpickError("refresh_s must be above 0")
        if isinstance(experiments, str):
            raise AdpickError("experiments is a list of names, not one name")
        self._url = url or os.environ.get("ADPICK_URL") or "http://127.0.0.1:8000"
        self._token = token or os.environ.get("ADPICK_CLIENT_TOKEN", "")
        self._outbox_limits = max_buffer_bytes, close_timeout_s
        self._connect()
        self._policies = PolicyCache(self._connection, map(str, experiments), refresh_s, idle_s)
        self._entries = self._policies.entries
        self._stop_polling = weakref.finalize(self, self._policies.stop)
        _OPEN.add(self)

    @property
    def pending(self) -> int:
        """Events that Kafka has not acknowledged yet."""
        return len(self._outbox)

    @property
    def dropped(self) -> int:
        """Events that this process gave up on. The logger `adpick.client` says why."""
        return self._outbox.dropped

    @property
    def policy_age_s(self) -> float:
        """Time since the server last confirmed the policies."""
        return self._policies.age_s

    def impression(
        self,
        shown: Decision | Ad,
        *,
        outcomes: Mapping[str, float] | None = None,
        stratum: Id | None = None,
    ) -> bool:
        """Queues the impression, or one for each of a decision's ads. False if any was dropped.

        `outcomes` are values that are known at once, such as a latency. Arms are compared only
        within a `stratum`.
        """
        if isinstance(shown, Decision) and shown.ads is not None:
            queued = [self.impression(ad, outcomes=outcomes, stratum=stratum) for ad in shown.ads]
            return all(queued)
        event = Impression(
            shown.decision_id,
            shown.experiment,
            shown.arm,
            time.time(),
            shown.unit,
            shown.probability,
            shown.context,
            shown.restricted or None,
            stratum=stratum,
            bid=shown.bid,
            outcomes=None if outcomes is None else dict(outcomes),
            importance=shown.importance,
            rival=shown.rival,
            rival_weight=shown.rival_weight,
        )
        return self._outbox.add("impressions", encode_event(event, decode_impression))

    def click(self, decision_id: Id, value: float | None = None) -> bool:
        """Queues the click. False if it was dropped."""
        event = Click(decision_id, time.time(), value)
        return self._outbox.add("clicks", encode_event(event, decode_click))

    def outcome(
        self, decision_id: Id, name: str, value: float | None = None, event_id: Id | None = None
    ) -> bool:
        """Queues the outcome, worth 1 if it has no `value`. False if it was dropped.

        Events with different `event_id`s add up. With none, one counts for each decision.
        """
        event = OutcomeEvent(decision_id, name, event_id, value, time.time())
        return self._outbox.add("outcomes", encode_event(event, decode_outcome))

    def _connect(self) -> None:
        self._connection = Connection(self._url, self._token, connect_timeout_s=_CONNECT_TIMEOUT_S)
        self._outbox = Outbox(self._connection, *self._outbox_limits)

    def _close(self) -> None:
        _OPEN.discard(self)
        self._stop_polling()
        self._outbox.close()
        self._connection.close()


def _restart_after_fork() -> None:
    """A child keeps the policies. Its parent keeps the sockets, and sends what was queued."""
    for client in list(_OPEN):
        client._connect()
        client._policies.start(client._connection)


os.register_at_fork(after_in_child=_restart_after_fork)
