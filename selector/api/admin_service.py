"""Changes to experiments. They need only Kafka, and are copied to Redis afterwards."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from selector.api.messages import ChangeResult, History
from selector.api.snapshot.memory import unknown_experiment
from selector.errors import StaleRevision, Unavailable
from selector.experiments.changes import describe
from selector.experiments.experiment import Experiment
from selector.kafka.control import ControlLog
from selector.kafka.control_history import read_history
from selector.store.store import Store


@dataclass(frozen=True)
class ChangeRequest:
    """Which experiment to change, and the preconditions."""

    name: str
    action: str  # As the history lists it.
    if_revision: int | None
    must_exist: bool
    dry_run: bool


class AdminService:
    def __init__(self, control: ControlLog, store: Store) -> None:
        self._control = control
        self._store = store
        self._unmirrored: dict[str, Experiment] = {}
        self._changed = asyncio.Event()

    async def newest(self, name: str) -> Experiment | None:
        await self._control.catch_up()
        return self._control.experiments.get(name)

    async def update(
        self, change: ChangeRequest, edit: Callable[[Experiment], Experiment]
    ) -> ChangeResult:
        return await self.upsert(change, lambda current: edit(existing(current, change.name)))

    async def upsert(
        self, change: ChangeRequest, edit: Callable[[Experiment | None], Experiment]
    ) -> ChangeResult:
        before = None

        def checked(current: Experiment | None) -> Experiment:
            nonlocal before
            before = current
            _check_revision(change, current)
            return edit(current)

        if change.dry_run:
            after = checked(await self.newest(change.name))
        else:
            after = await self._control.change(change.name, change.action, checked)
            self._unmirrored[change.name] = after
            self._changed.set()
        return ChangeResult(
            change.name, after.revision, describe(before, after), change.dry_run, after
        )

    async def history(self, name: str) -> History:
        experiment = existing(await self.newest(name), name)
        return History(await read_history(self._control, experiment, 1, experiment.revision))  # type: ignore[arg-type]

    async def mirror(self) -> None:
        """Copies this server's changes to Redis. If that fails, a worker copies them later."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            experiments, self._unmirrored = self._unmirrored, {}
            with contextlib.suppress(Unavailable):
                await self._store.mirror(list(experiments.values()))


def existing(experiment: Experiment | None, name: str) -> Experiment:
    if experiment is None:
        raise unknown_experiment(name)
    return experiment


def _check_revision(change: ChangeRequest, current: Experiment | None) -> None:
    revision = current.revision if current else 0
    if change.if_revision not in (None, revision) or (change.must_exist and current is None):
        state = f"is at revision {revision}" if current else "does not exist"
        raise StaleRevision(f"{change.name!r} {state}, which is not what If-Match asks for")
