"""The leader's sweep for idle arms and experiments, among those that templates created."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import batched

from selector.errors import StaleRevision
from selector.experiments.experiment import Experiment
from selector.experiments.patterns import matcher
from selector.experiments.templates import without_idle
from selector.kafka.control import ControlLog

LastShown = Callable[[Sequence[Experiment]], Awaitable[Sequence[Sequence[float]]]]

_BATCH = 200  # Experiments whose counts are read at once.
_LOOKS = 10  # In each `idle_s`, so that what is idle goes at most a tenth late.


class IdleSweep:
    """`last_shown` gives, for each experiment, the time of each arm's newest impression."""

    def __init__(self, control: ControlLog, last_shown: LastShown) -> None:
        self._control, self._last_shown = control, last_shown
        self._swept_at: dict[str, float] = {}  # By template.

    async def step(self, now: float) -> None:
        """`now` is the watermark, so that traffic which is not yet counted never looks idle."""
        due = {
            name: template.idle_s
            for name, template in self._control.templates.items()
            if template.idle_s and now >= self._swept_at.get(name, 0) + template.idle_s / _LOOKS
        }
        patterns = {name: self._control.templates[name].match for name in due}
        everything = list(self._control.experiments.values()) if due else []
        old = (
            each
            for each in everything
            if each.template in due
            and each.created_at <= now - due[each.template]
            and (each.idle or not each.archived)
            # A template's name can be used again, for another pattern and by another token.
            and matcher(patterns[each.template])(each.name)
        )
        for batch in batched(old, _BATCH, strict=False):
            pairs = zip(batch, await self._last_shown(batch), strict=True)
            tidied = [(e, without_idle(e, due[e.template or ""], shown, now)) for e, shown in pairs]
            await asyncio.gather(*(self._record(e, after) for e, after in tidied if after != e))
        self._swept_at |= dict.fromkeys(due, now)

    async def _record(self, before: Experiment, after: Experiment) -> None:
        action = "delete" if after.deleted else "archive" if after.archived else "tidy"
        with contextlib.suppress(StaleRevision):
            await self._control.change(before.name, action, lambda _: after, before.revision)
