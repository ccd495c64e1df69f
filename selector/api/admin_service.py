"""Changes to experiments and templates. They need only Kafka, and Redis gets its copy later."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from selector.api.access import Caller
from selector.api.snapshot.memory import unknown_experiment
from selector.errors import StaleRevision, Unavailable
from selector.experiments.experiment import Experiment
from selector.experiments.templates import Template
from selector.kafka.control import ControlLog
from selector.store.store import Store


@dataclass(frozen=True)
class ChangeRequest:
    """What to change, who asks and why, and the preconditions."""

    name: str
    action: str  # As the history lists it.
    caller: Caller
    reason: str | None
    if_revision: int | None
    must_exist: bool
    dry_run: bool

    def check(self, current: Experiment | Template | None) -> None:
        revision = current.revision if current else 0
        if self.if_revision not in (None, revision) or (self.must_exist and current is None):
            state = f"is at revision {revision}" if current else "does not exist"
            raise StaleRevision(f"{self.name!r} {state}, which is not what If-Match asks for")


class AdminService:
    def __init__(self, control: ControlLog, store: Store) -> None:
        self._control = control
        self._store = store
        self._unmirrored: list[Experiment] = []
        self._changed = asyncio.Event()

    async def newest(self, name: str) -> Experiment:
        await self._control.catch_up()
        return existing(self._control.experiments.get(name), name)

    async def change(
        self, request: ChangeRequest, edit: Callable[[Experiment | None], Experiment]
    ) -> tuple[Experiment | None, Experiment]:
        """The experiment before and after."""
        before = None

        def checked(current: Experiment | None) -> Experiment:
            nonlocal before
            request.check(before := current)
            return edit(current)

        after = await self._control.change(
            request.name,
            request.action,
            checked,
            actor=request.caller.name,
            reason=request.reason,
            dry_run=request.dry_run,
        )
        if not request.dry_run and after != before:
            self._unmirrored.append(after)
            self._changed.set()
        return before, after

    async def mirror(self) -> None:
        """Copies this server's changes to Redis. If that fails, a worker copies them later."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            experiments, self._unmirrored = self._unmirrored, []
            with contextlib.suppress(Unavailable):
                await self._store.mirror(experiments)


def existing(experiment: Experiment | None, name: str) -> Experiment:
    if experiment is None:
        raise unknown_experiment(name)
    return experiment
