"""The difference between two revisions, in words."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from selector.experiments.experiment import Arm, ArmOptions, Exclusion, Experiment, Options

_LONGEST_VALUE = 80


def describe(before: Experiment | None, after: Experiment) -> list[str]:
    if before is None:
        return [f"created with arms {_shown([arm.name for arm in after.arms])}"]
    if after.deleted:
        return ["deleted"]
    known = {arm.name: arm for arm in before.arms}
    return [
        *field_changes(before.options, after.options, Options.__struct_fields__),
        *(
            f"forgot retired arm {old.name!r}"
            for old, new in zip(before.arms, after.arms, strict=False)
            if old.name != new.name
        ),
        *(line for arm in after.arms for line in _arm_changes(known.get(arm.name), arm)),
        *(f"excluded {_span(s)}" for s in after.exclusions if s not in before.exclusions),
        *(f"counts {_span(s)} again" for s in before.exclusions if s not in after.exclusions),
        *_state_changes(before, after),
    ]


def field_changes(before: object, after: object, fields: Iterable[str]) -> Iterator[str]:
    for field in fields:
        old, new = getattr(before, field), getattr(after, field)
        if old != new:
            yield f"{field} from {_shown(old)} to {_shown(new)}"


def _arm_changes(before: Arm | None, after: Arm) -> Iterator[str]:
    if before == after:
        return
    arm = f"arm {after.name!r}"
    if before is None:
        yield f"added {arm}"
        return
    if before.retired != after.retired:
        yield f"retired {'idle ' * after.idle}{arm}" if after.retired else f"put back {arm}"
    elif before.idle != after.idle:
        yield f"retired {arm} for good"
    if before.disabled != after.disabled:
        yield f"disabled {arm}" if after.disabled else f"enabled {arm}"
    yield from (
        f"{arm}: {line}" for line in field_changes(before, after, ArmOptions.__struct_fields__)
    )


def _state_changes(before: Experiment, after: Experiment) -> Iterator[str]:
    if before.pinned != after.pinned:
        yield f"pinned arm {after.pinned!r}" if after.pinned else f"unpinned arm {before.pinned!r}"
    if before.paused_shares != after.paused_shares:
        yield "no longer paused" if after.paused_shares is None else "paused"
    if before.verdict and not after.verdict:
        yield f"reopened, setting aside the verdict for {before.verdict.winner!r}"
    if after.reopened and after.reopened != before.reopened:
        yield after.reopened.cause.removesuffix(".")
    if after.verdict and after.verdict != before.verdict:
        outcome = "stopped" if after.verdict.promoted else "a verdict waits for an operator"
        yield f"{outcome}: the winner is {after.verdict.winner!r} ({after.verdict.reason})"
    if before.replays != after.replays:
        yield "replayed a file"
    if (before.archived, before.idle) != (after.archived, after.idle):
        yield "archived" + " as idle" * after.idle if after.archived else "in use again"


def _span(span: Exclusion) -> str:
    start, end = (datetime.fromtimestamp(edge, UTC) for edge in (span.start, span.end))
    return f"{start:%Y-%m-%dT%H:%M:%SZ} to {end:%Y-%m-%dT%H:%M:%SZ}"


def _shown(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
