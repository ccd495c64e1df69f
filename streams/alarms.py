"""Alerts about conditions that last. Each is raised at most once an hour."""

import time

import structlog

from streams.messages import Alert
from streams.publisher import Publisher

QUIET_S = 3600

log = structlog.get_logger()


class Alarms:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._raised_at: dict[str, float] = {}

    async def sound(
        self, kind: str, message: str, experiment: str | None = None, arm: str | None = None
    ) -> None:
        now, subject = time.time(), ":".join(filter(None, (kind, experiment, arm)))
        if now - self._raised_at.get(subject, 0) < QUIET_S:
            return
        # Workers that notice the same thing in the same hour give it the same id.
        alert_id = f"{subject}:{int(now // QUIET_S)}"
        alert = Alert(
            id=alert_id, kind=kind, experiment=experiment, arm=arm, ts=now, message=message
        )
        log.warning("alert", kind=kind, experiment=experiment, message=message)
        await self._publisher.alerts([alert])
        self._raised_at[subject] = now
