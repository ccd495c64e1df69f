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
from selector.kafka.control import Change
from selector.kafka.messages import Alert
from streams.wiring import Wiring

ANNOUNCED = "announced"
_POLL_S = 0.1
_CHECK_MIRROR_S = 5
_CHANGES_TOLD = 10

_KINDS = {
    "pause": "paused",
    "resume": "resumed",
    "archive": "archived",
    "disable": "disabled",
    "enable": "enabled",
    "pin": "pinned",
    "unpin": "unpinned",
    "exclude": "excluded",
    "include": "included",
}


async def run_announcer(wiring: Wiring) -> None:
    """Until this worker no longer leads."""
    control, checked_at = wiring.control, 0.0
    while wiring.leading:
        if changes := control.changes[(announced := control.marks.get(ANNOUNCED, 0)) :]:
            await wiring.publisher.alerts(alert_of(each, control.before(each)) for each in changes)
            await control.mark(ANNOUNCED, announced + len(changes))
        if changes or time.monotonic() - checked_at > _CHECK_MIRROR_S:
            checked_at = time.monotonic()
            with contextlib.suppress(Unavailable):  # Alerts go on while Redis is away.
                await mirror(wiring)
        await asyncio.sleep(_POLL_S)


async def mirror(wiring: Wiring) -> None:
    mirrored = await wiring.store.mirrored()
    if changes := wiring.control.changes[mirrored:]:
        newest = {change.experiment.name: change.experiment for change in changes}
        await wiring.store.mirror(list(newest.values()))
        await wiring.store.set_mirrored(mirrored + len(changes))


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
        outcome = _outcome(experiment, verdict)
        alert.message = f"{name} has a verdict ({verdict.reason}): {verdict.winner} {outcome}."
    return alert


def _outcome(experiment: Experiment, verdict: Verdict) -> str:
    if not verdict.promoted:
        return "waits for `adpick stop`"
    if experiment.options.mode == "observe":
        return 'wins, which moves no traffic in mode "observe"'
    return "gets the traffic"


def _in_words(changes: list[str]) -> str:
    more = len(changes) - _CHANGES_TOLD
    return "; ".join(changes[:_CHANGES_TOLD]) + (f"; and {more:,} more" if more > 0 else "")
