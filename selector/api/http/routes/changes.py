"""Routes that change an experiment."""

import contextlib
import math
import time
from typing import Any

from litestar import Response, post, put
from litestar.di import NamedDependency as Given
from msgspec import Struct
from msgspec.structs import replace

from selector.api.admin_service import Terms, existing
from selector.api.http.routes.dependencies import EXPERIMENT, revised
from selector.api.messages import ArmChoice, OpenSpan, Outcome, Span, WinnerChoice
from selector.api.service import Service
from selector.errors import AdpickError, Unavailable
from selector.events.schema import epoch_ms
from selector.experiments import changes
from selector.experiments.experiment import Experiment, Spec
from selector.policy.document import traffic_shares

_YEAR_3000 = 32_503_680_000


class Nothing(Struct, forbid_unknown_fields=True):
    """The body may be left out."""


async def _tag(response: Response[Any]) -> Response[Any]:
    return revised(response.content, response.content.revision)


_CHANGE: dict[str, Any] = {"role": "admin", "status_code": 200, "after_request": _tag}


def _action(name: str) -> post:
    return post(f"{EXPERIMENT}/{name}", **_CHANGE)


@put(EXPERIMENT, **_CHANGE)
async def apply(service: Given[Service], terms: Given[Terms], given: Given[Spec]) -> Outcome:
    """Create an experiment, or update it."""
    with_data = await _arms_with_data(service, terms.name, given)
    return await service.editor.change(
        terms, "apply", lambda e: changes.apply_spec(e, terms.name, given, time.time(), with_data)
    )


@_action("pause")
async def pause(service: Given[Service], terms: Given[Terms], given: Given[Nothing]) -> Outcome:
    """Freeze the traffic shares."""

    def freeze(experiment: Experiment) -> Experiment:
        service.snapshot.require_ready()
        belief = service.snapshot.beliefs.get(experiment.name)
        shares = traffic_shares(replace(experiment, pinned=None), belief, time.time())
        return changes.pause(experiment, shares)

    return await service.editor.operate(terms, "pause", freeze)


@_action("resume")
async def resume(service: Given[Service], terms: Given[Terms], given: Given[Nothing]) -> Outcome:
    """End a pause, or set a verdict aside."""
    return await service.editor.operate(terms, "resume", lambda e: changes.resume(e, time.time()))


@_action("stop")
async def stop(service: Given[Service], terms: Given[Terms], given: Given[WinnerChoice]) -> Outcome:
    """Give a winner all the traffic."""
    winner = await _leader(service, terms.name) if given.winner is None else str(given.winner)
    return await service.editor.operate(
        terms, "stop", lambda e: changes.stop(e, winner, time.time())
    )


@_action("archive")
async def archive(service: Given[Service], terms: Given[Terms], given: Given[Nothing]) -> Outcome:
    """End an experiment for good. Its report stays."""
    return await service.editor.operate(terms, "archive", changes.archive)


@_action("disable")
async def disable(service: Given[Service], terms: Given[Terms], given: Given[ArmChoice]) -> Outcome:
    """Take an arm out of the traffic."""
    arm = str(given.arm)
    return await service.editor.operate(terms, "disable", lambda e: changes.disable(e, arm))


@_action("enable")
async def enable(service: Given[Service], terms: Given[Terms], given: Given[ArmChoice]) -> Outcome:
    """Put a disabled arm back."""
    arm = str(given.arm)
    return await service.editor.operate(terms, "enable", lambda e: changes.enable(e, arm))


@_action("pin")
async def pin(service: Given[Service], terms: Given[Terms], given: Given[ArmChoice]) -> Outcome:
    """Send all traffic to one arm."""
    return await service.editor.operate(terms, "pin", lambda e: changes.pin(e, str(given.arm)))


@_action("unpin")
async def unpin(service: Given[Service], terms: Given[Terms], given: Given[Nothing]) -> Outcome:
    """End a pin."""
    return await service.editor.operate(terms, "unpin", changes.unpin)


@_action("exclude")
async def exclude(service: Given[Service], terms: Given[Terms], given: Given[Span]) -> Outcome:
    """Take a span of time out of the statistics, and reopen the verdict."""
    start, end = _epoch_s(given.start), _epoch_s(given.end)
    return await service.editor.operate(
        terms, "exclude", lambda e: changes.exclude(e, start, end, time.time())
    )


@_action("include")
async def include(service: Given[Service], terms: Given[Terms], given: Given[OpenSpan]) -> Outcome:
    """Undo the exclusions that overlap a span."""
    start = -math.inf if given.start is None else _epoch_s(given.start)
    end = math.inf if given.end is None else _epoch_s(given.end)
    return await service.editor.operate(terms, "include", lambda e: changes.include(e, start, end))


async def _arms_with_data(service: Service, name: str, spec: Spec) -> set[str]:
    """An arm is taken to have data unless Redis says that it has none."""
    names = {str(getattr(arm, "name", arm)) for arm in spec.arms}
    current = await service.editor.newest(name)
    if current and changes.replaced_models(current, spec):
        with contextlib.suppress(Unavailable):
            return await service.reporter.arms_with_data(current)
    return names


async def _leader(service: Service, name: str) -> str:
    experiment = existing(await service.editor.newest(name), name)
    live = {arm.name for arm in experiment.arms if arm.live}
    if experiment.verdict and experiment.verdict.winner in live:
        return experiment.verdict.winner
    try:
        report = await service.reporter.report(experiment)
    except Unavailable as error:
        raise Unavailable(f"name a winner, because the leader cannot be read: {error}") from None
    return max((arm for arm in report.arms if arm.name in live), key=lambda arm: arm.pbest).name


def _epoch_s(moment: float | str) -> float:
    seconds = epoch_ms(moment) / 1000
    if not 0 <= seconds < _YEAR_3000:
        raise AdpickError(f"{moment} is not a time between the years 1970 and 3000")
    return seconds


handlers = [apply, pause, resume, stop, archive, disable, enable, pin, unpin, exclude, include]
