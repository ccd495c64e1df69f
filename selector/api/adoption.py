"""Serves the experiments and arms that a template creates, without waiting for Kafka.

A select is answered from a provisional policy, and the change is written behind it. If that fails
nothing is lost: the next select, or the impression itself, asks for the same change.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError, Unavailable
from selector.experiments.experiment import Experiment
from selector.experiments.templates import Template, adopted, lacks
from selector.kafka.control import ControlLog
from selector.policy.choice import Policy
from selector.policy.document import build_document

_MAX_WRITES = 4096  # Under way at once. They pile up only while Kafka is away.
_RETRY_S = 1.0  # After a failure, a provisional policy serves for this long before the next try.

log = structlog.get_logger()


@dataclass(slots=True)
class _Provisional:
    base: Experiment | None  # What was stored when it was made.
    arms: list[str]
    policy: Policy


class Adopter:
    def __init__(self, snapshot: Snapshot, control: ControlLog) -> None:
        self._snapshot = snapshot
        self._control = control
        self._provisional: dict[str, _Provisional] = {}
        self._new: dict[str, set[str]] = defaultdict(set)  # Of those, by template: not yet stored.
        self._writes: set[asyncio.Task[None]] = set()

    def has_template(self, name: str) -> bool:
        return self._control.template_for(name) is not None

    def provisional(self, name: str) -> Policy | None:
        """The policy that stands in while a change is being written."""
        known = self._provisional.get(name)
        return known.policy if known and self._is_current(name, known) else None

    def adopt(self, name: str, arms: Sequence[str | int], actor: str) -> Policy | None:
        """A provisional policy with these arms, or None if no template has anything to add.

        Raises AdpickError if a quota or a bad name rules them out.
        """
        current, names = self._snapshot.experiments.get(name), list(map(str, arms))
        if not (names and self._control.templates and lacks(current, names)):
            return None
        if (template := self._control.template_for(name)) is None:
            return None
        known = self._provisional.get(name)
        if known and self._is_current(name, known) and set(known.arms).issuperset(names):
            return known.policy
        names = list(dict.fromkeys([*(known.arms if known else ()), *names]))
        made = _Provisional(current, names, self._build(template, current, name, names))
        if known or len(self._provisional) < _MAX_WRITES:
            self._provisional[name] = made
            if not known:
                self._start_writing(template, name, actor)
        return made.policy

    async def drain(self, timeout_s: float) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=timeout_s)

    def _is_current(self, name: str, known: _Provisional) -> bool:
        return known.base is self._snapshot.experiments.get(name)

    def _build(
        self, template: Template, current: Experiment | None, name: str, arms: list[str]
    ) -> Policy:
        """It keeps the stored version, so that an SDK takes whatever is stored next as newer."""
        now = time.time()
        experiment = adopted(template, current, name, arms, now)
        if current is None:
            self._snapshot.require_ready()  # Or else it may exist after all.
            promised = self._new[template.name].difference(self._control.experiments)
            self._control.check_room(experiment, reserved=len(promised) - (name in promised))
        stored = current or self._snapshot.tombstone(name)
        created_at, revision = stored.version if stored else (0.0, 0)
        document = build_document(experiment, self._snapshot.beliefs.get(name), now)
        return Policy(replace(document, created_at=created_at, revision=revision))

    def _start_writing(self, template: Template, name: str, actor: str) -> None:
        self._new[template.name].add(name)
        task = asyncio.create_task(self._write(template, name, actor))
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)

    async def _write(self, template: Template, name: str, actor: str) -> None:
        written: list[str] = []
        try:
            while (arms := self._provisional[name].arms) != written:
                await self._control.adopt(name, arms, actor)
                written = arms
        except AdpickError as error:
            log.warning("a template's change was not stored", experiment=name, cause=str(error))
            if isinstance(error, Unavailable):
                await asyncio.sleep(_RETRY_S)
        finally:
            del self._provisional[name]
            self._new[template.name].discard(name)
