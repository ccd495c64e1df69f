"""The leader copies each change from the control topic to Redis, and announces it as an alert.

A change is marked as announced only after its alert is out. A crash between the two repeats the
alert, with the same id.
"""

import asyncio
import contextlib
import time

from selector.errors import Unavailable
from selector.experiments.changes import describe
from selector.experiments.experiment import Experiment, Verdict
from selector.kafka.control import Change, ControlLog
from selector.kafka.messages import Alert
from selector.kafka.publisher import Publisher
from selector.store.store import Store

ANNOUNCED = "announced"
_POLL_S = 0.1  # It looks only in memory, so it can look often.
_CHECK_MIRROR_S = 5  # With no change to copy, this only notices a Redis that was rolled back.
_CHANGES_TOLD = 10  # So that an alert fits a chat message.

_KINDS = {
    "pause": "paused",
    "resume": "resumed",
    "reopen": "reopened",
    "archive": "archived",
    "disable": "disabled",
    "enable": "enabled",
    "pin": "pinned",
    "unpin": "unpinned",
    "exclude": "excluded",
    "include": "included",
}


class Announcer:
    def __init__(self, control: ControlLog, store: Store, publisher: Publisher) -> None:
        self._control, self._store, self._publisher = control, store, publisher
        self._mirrored_at = 0.0

    async def step(self) -> None:
        control = self._control
        if changes := control.changes[(announced := control.marks.get(ANNOUNCED, 0)) :]:
            await self._publisher.alerts(alert_of(each, control.before(each)) for each in changes)
            await control.mark(ANNOUNCED, announced + len(changes))
        if changes or time.monotonic() - self._mirrored_at > _CHECK_MIRROR_S:
            self._mirrored_at = time.monotonic()
            with contextlib.suppress(Unavailable):  # Alerts go on while Redis is away.
                await mirror(control, self._store)
        await asyncio.sleep(_POLL_S)


async def mirror(control: ControlLog, store: Store) -> None:
    if experiments := control.changed_since(await store.mirrored()):
        count = len(control.changes)
        await store.mirror(experiments)
        await store.set_mirrored(count)


def alert_of(change: Change, before: Experiment | None) -> Alert:
    experiment, verdict = change.experiment, change.experiment.verdict
    name, earlier = experiment.name, before and before.verdict
    kind = _KINDS.get(change.action, "updated" if before else "created")
    alert = Alert(
        id=f"change:{name}:{experiment.revision}",
        kind=kind,
        experiment=name,
        revision=experiment.revision,
        ts=change.at,
        message=f"{name}: {_in_words(describe(before, experiment)) or kind}.",
    )
    if verdict and verdict != earlier:
        alert.kind = "stopped"
        alert.winner, alert.stop_reason = verdict.winner, verdict.reason
        alert.promoted, alert.evidence = verdict.promoted, verdict.evidence
        effect = _effect(experiment, verdict)
        alert.message = f"{name} has a verdict ({verdict.reason}): {verdict.winner} {effect}."
    return alert


def _effect(experiment: Experiment, verdict: Verdict) -> str:
    if not verdict.promoted:
        return "waits for `adpick stop`"
    if experiment.options.mode == "observe":
        return 'wins, which moves no traffic in mode "observe"'
    return "gets the traffic"


def _in_words(changes: list[str]) -> str:
    more = len(changes) - _CHANGES_TOLD
    return "; ".join(changes[:_CHANGES_TOLD]) + (f"; and {more:,} more" if more > 0 else "")
