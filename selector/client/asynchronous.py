"""The client for asyncio. The network is left to threads, so the event loop never waits for it."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

from selector.client.base import BaseClient
from selector.client.values import Candidates, Id, build_request
from selector.policy.messages import Decision


class AsyncClient(BaseClient):
    """As `Client`. `impression`, `click` and `outcome` only queue, so they are not awaited."""

    async def __aenter__(self) -> Self:
        try:
            await asyncio.to_thread(self._policies.load_kept)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def select(
        self,
        experiment: Id,
        arms: Sequence[Id] | None = None,
        unit: Id | None = None,
        context: Mapping[str, Any] | None = None,
        candidates: Candidates | None = None,
        slots: int | None = None,
    ) -> Decision:
        request = build_request(experiment, arms, unit, context, candidates, slots)
        name, policies = str(request.experiment), self._policies
        policy = policies.held(name, request.arms)
        policy = policy or await asyncio.to_thread(policies.fetch, name, request.arms)
        return policy.select(request)

    async def flush(self) -> None:
        await asyncio.to_thread(self._outbox.flush)

    async def close(self) -> None:
        await asyncio.to_thread(self._close)
