"""Alerts about conditions that last. Each is raised at most once an hour."""

import time
from collections import defaultdict

import structlog

from selector.kafka.messages import Alert
from selector.kafka.publisher import Publisher

QUIET_S = 3600
MOST_OF_A_KIND = 20  # In that time. One broken click topic would otherwise raise one an experiment.

log = structlog.get_logger()


class Alerter:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._raised_at: dict[str, dict[str, float]] = defaultdict(dict)  # By kind and subject.

    async def send(
        self, kind: str, message: str, experiment: str | None = None, arm: str | None = None
    ) -> None:
        now, subject = time.time(), ":".join(filter(None, (kind, experiment, arm)))
        recent = {each: at for each, at in self._raised_at[kind].items() if now - at < QUIET_S}
        if subject not in recent and len(recent) >= MOST_OF_A_KIND:
            subject, experiment, arm = kind, None, None
            message = (
                f"There are over {MOST_OF_A_KIND} alerts of this kind within an hour, and the rest "
                "are held back. `adpick status --json` has every experiment's warnings."
            )
        if subject in recent:
            return
        # Workers that notice the same thing in the same hour give it the same id.
        alert_id = f"{subject}:{int(now // QUIET_S)}"
        alert = Alert(
            id=alert_id, kind=kind, experiment=experiment, arm=arm, ts=now, message=message
        )
        log.warning("alert", kind=kind, experiment=experiment, message=message)
        await self._publisher.alerts([alert])
        self._raised_at[kind] = recent | {subject: now}
