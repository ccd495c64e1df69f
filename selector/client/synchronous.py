"""The client for threaded code."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from selector.client.base import BaseClient
from selector.client.values import Candidates, Id, build_request
from selector.policy.messages import Decision, SelectRequest


class Client(BaseClient):
    """Chooses in process from policies that are kept fresh. Threads and forks may share it."""

    def __enter__(self) -> Self:
        try:
            self._policies.load(self._experiments)
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def select(
        self,
        experiment: Id,
        arms: Sequence[Id] | None = None,
        unit: Id | None = None,
        context: Mapping[str, Any] | None = None,
        candidates: Candidates | None = None,
        slots: int | None = None,
    ) -> Decision:
        """The same as POST /v1/select. Only an experiment's first use calls the server."""
        policy = self._cached.get(experiment)
        plain = arms is None and unit is None and context is None and candidates is None
        if policy and plain and slots is None:
            return policy.select(SelectRequest(experiment))
        request = build_request(experiment, arms, unit, context, candidates, slots)
        return (policy or self._policies.get(str(experiment))).select(request)

    def flush(self) -> None:
        """Returns once Kafka has every queued event. If it raises Unavailable, they stay queued."""
        self._outbox.flush()

    def close(self) -> None:
        """Sends the last events and stops the threads."""
        self._close()
