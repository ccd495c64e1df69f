"""The leader copies each change from the control topic to Redis, and announces it as an alert.

A change is marked as announced only after its alert is out. A crash between the two repeats the
alert, with the same id.
"""

import contextlib
import itertools
import time

import msgspec

from selector.errors import Unavailable
from selector.experiments.experiment import Verdict
from selector.kafka.control import ControlLog
from selector.kafka.control_state import ANNOUNCED, News
from selector.kafka.messages import Alert
from selector.kafka.publisher import Publisher
from selector.store.store import Store

_ALERTS_PER_STEP = 2000  # A few tens of milliseconds of work.
_CHECK_MIRROR_S = 5  # With no change to copy, this only notices a Redis that was rolled back.
_CHANGES_TOLD = 10  # So that an alert fits a chat message.

_KINDS = {
    "pause": "paused",
    "resume": "resumed",
    "reopen": "reopened",
    "archive": "archived",
    "delete": "deleted",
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
        if changes := list(itertools.islice(control.unannounced, _ALERTS_PER_STEP)):
            await self._publisher.alerts(map(alert_of, changes))
            await control.mark(ANNOUNCED, changes[-1].count)
        if changes or time.monotonic() - self._mirrored_at > _CHECK_MIRROR_S:
            self._mirrored_at = time.monotonic()
            with contextlib.suppress(Unavailable):  # Alerts go on while Redis is away.
                await mirror(control, self._store)


async def mirror(control: ControlLog, store: Store) -> None:
    """The header goes last, so that it is never ahead of the experiments."""
    experiments = control.changed_since(await store.mirrored())
    count, header = control.count, msgspec.json.encode(control.header())
    if experiments:
        await store.mirror(experiments)
        await store.set_mirrored(count)
    if header != await store.control_header():
        await store.set_control_header(header)


def alert_of(news: News) -> Alert:
    name, entry, verdict = news.name, news.entry, news.verdict
    kind = _KINDS.get(entry.action, "updated" if entry.revision > 1 else "created")
    alert = Alert(
        id=f"change:{name}:{entry.revision}:{news.number}",  # A name can be used again.
        kind=kind,
        experiment=name,
        revision=entry.revision,
        ts=entry.at,
        actor=entry.actor,
        reason=entry.reason,
        message=f"{name}: {_in_words(entry.changes) or kind}.",
    )
    if verdict:
        alert.kind = "stopped"
        alert.winner, alert.stop_reason = verdict.winner, verdict.reason
        alert.promoted, alert.evidence = verdict.promoted, verdict.evidence
        effect = _effect(news, verdict)
        alert.message = f"{name} has a verdict ({verdict.reason}): {verdict.winner} {effect}."
    return alert


def _effect(news: News, verdict: Verdict) -> str:
    if not verdict.promoted:
        return "waits for `adpick stop`"
    if news.observed:
        return 'wins, which moves no traffic in mode "observe"'
    return "gets the traffic"


def _in_words(changes: list[str]) -> str:
    more = len(changes) - _CHANGES_TOLD
    return "; ".join(changes[:_CHANGES_TOLD]) + (f"; and {more:,} more" if more > 0 else "")
