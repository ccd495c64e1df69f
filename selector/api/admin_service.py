"""Changes to experiments. They need Kafka alone: Redis is told afterwards, if it listens."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from selector.api.messages import History, Outcome, Revision
from selector.api.snapshot.memory import unknown_experiment
from selector.errors import StaleRevision, Unavailable
from selector.experiments.changes import describe
from selector.experiments.experiment import Experiment
from selector.kafka.control import ControlLog
from selector.store.store import Store

IF_MATCH = r'^(?:\*|(?:W/)?"?([0-9]{1,18})"?)$'


@dataclass(frozen=True)
class Terms:
    """Which experiment to change, and on what conditions."""

    name: str
    if_revision: int | None
    must_exist: bool
    dry_run: bool


class Editor:
    def __init__(self, control: ControlLog, store: Store) -> None:
        self._control = control
        self._store = store
        self._unmirrored: dict[str, Experiment] = {}
        self._changed = asyncio.Event()

    async def newest(self, name: str) -> Experiment | None:
        await self._control.catch_up()
        return self._control.experiments.get(name)

    async def operate(
        self, terms: Terms, action: str, edit: Callable[[Experiment], Experiment]
    ) -> Outcome:
        return await self.change(terms, action, lambda current: edit(existing(current, terms.name)))

    async def change(
        self, terms: Terms, action: str, edit: Callable[[Experiment | None], Experiment]
    ) -> Outcome:
        before = None

        def checked(current: Experiment | None) -> Experiment:
            nonlocal before
            before = current
            _check_revision(terms, current)
            return edit(current)

        if terms.dry_run:
            after = checked(await self.newest(terms.name))
        else:
            after = await self._control.change(terms.name, action, checked)
            self._unmirrored[terms.name] = after
            self._changed.set()
        return Outcome(terms.name, after.revision, describe(before, after), terms.dry_run, after)

    async def history(self, name: str) -> History:
        changes = await self._control.history(name)
        if not changes:
            raise unknown_experiment(name)
        revisions = []
        before = None
        for change in changes:
            after = change.experiment
            words = describe(before, after)
            revisions.append(Revision(after.revision, change.action, change.at, words))
            before = after
        return History(revisions)

    async def mirror(self) -> None:
        """Copies our changes to Redis. A worker makes up for any that fail."""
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


def _check_revision(terms: Terms, current: Experiment | None) -> None:
    revision = current.revision if current else 0
    if terms.if_revision not in (None, revision) or (terms.must_exist and current is None):
        state = f"is at revision {revision}" if current else "does not exist"
        raise StaleRevision(f"{terms.name!r} {state}, which is not what If-Match asks for")
