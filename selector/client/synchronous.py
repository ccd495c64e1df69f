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
            self._policies.load_kept()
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
        """The same as POST /v1/select. Only a new experiment or arm waits for the server."""
        plain = arms is None and unit is None and context is None and candidates is None
        if plain and slots is None and (entry := self._entries.get(experiment)):
            entry.used = True
            if policy := entry.policy:
                return policy.select(SelectRequest(experiment))
        request = build_request(experiment, arms, unit, context, candidates, slots)
        name, policies = str(request.experiment), self._policies
        policy = policies.held(name, request.arms) or policies.fetch(name, request.arms)
        return policy.select(request)

    def flush(self) -> None:
        """Returns once Kafka has every queued event. If it raises Unavailable, they stay queued."""
        self._outbox.flush()

    def close(self) -> None:
        """Sends the last events and stops the threads."""
        self._close()
