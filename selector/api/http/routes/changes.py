"""Routes that change an experiment. A handler's name is its action in the history."""

import contextlib
import math
import time
from typing import Any

from litestar import Response, post, put
from litestar.di import NamedDependency as Inject
from msgspec import Struct
from msgspec.structs import replace

from selector.api.admin_service import AdminService, ChangeRequest, existing
from selector.api.http.routes.dependencies import EXPERIMENT, with_etag
from selector.api.messages import ArmChoice, ChangeResult, OpenSpan, Span, WinnerChoice
from selector.api.reporter import Reporter
from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError, Unavailable
from selector.events.schema import epoch_ms
from selector.experiments import changes
from selector.experiments.experiment import Experiment, Spec
from selector.policy.document import traffic_shares

Admin = Inject[AdminService]
Change = Inject[ChangeRequest]

_YEAR_3000_S = 32_503_680_000


class Nothing(Struct, forbid_unknown_fields=True):
    """The body may be left out."""


async def _add_etag(response: Response[Any]) -> Response[Any]:
    return with_etag(response.content, response.content.revision)


_CHANGE: dict[str, Any] = {"role": "admin", "status_code": 200, "after_request": _add_etag}


def _action(name: str) -> post:
    return post(f"{EXPERIMENT}/{name}", **_CHANGE)


@put(EXPERIMENT, **_CHANGE)
async def apply(
    admin: Admin, change: Change, json: Inject[Spec], reporter: Inject[Reporter]
) -> ChangeResult:
    """Create an experiment, or update it."""
    with_data = await _arms_with_data(admin, reporter, change.name, json)
    return await admin.upsert(
        change, lambda e: changes.apply_spec(e, change.name, json, time.time(), with_data)
    )


@_action("pause")
async def pause(
    admin: Admin, change: Change, json: Inject[Nothing], snapshot: Inject[Snapshot]
) -> ChangeResult:
    """Freeze the traffic shares."""

    def freeze(experiment: Experiment) -> Experiment:
        snapshot.require_ready()
        belief = snapshot.beliefs.get(experiment.name)
        shares = traffic_shares(replace(experiment, pinned=None), belief, time.time())
        return changes.pause(experiment, shares)

    return await admin.update(change, freeze)


@_action("resume")
async def resume(admin: Admin, change: Change, json: Inject[Nothing]) -> ChangeResult:
    """End a pause, or set a verdict aside."""
    return await admin.update(change, lambda e: changes.resume(e, time.time()))


@_action("stop")
async def stop(
    admin: Admin, change: Change, json: Inject[WinnerChoice], reporter: Inject[Reporter]
) -> ChangeResult:
    """Give a winner all the traffic."""
    winner = await _leader(admin, reporter, change.name) if json.winner is None else json.winner
    named = json.winner is not None
    return await admin.update(change, lambda e: changes.stop(e, str(winner), time.time(), named))


@_action("archive")
async def archive(admin: Admin, change: Change, json: Inject[Nothing]) -> ChangeResult:
    """End an experiment for good. Its report stays."""
    return await admin.update(change, changes.archive)


@_action("disable")
async def disable(admin: Admin, change: Change, json: Inject[ArmChoice]) -> ChangeResult:
    """Take an arm out of the traffic."""
    return await admin.update(change, lambda e: changes.disable(e, str(json.arm)))


@_action("enable")
async def enable(admin: Admin, change: Change, json: Inject[ArmChoice]) -> ChangeResult:
    """Put a disabled arm back."""
    return await admin.update(change, lambda e: changes.enable(e, str(json.arm)))


@_action("pin")
async def pin(admin: Admin, change: Change, json: Inject[ArmChoice]) -> ChangeResult:
    """Send all traffic to one arm."""
    return await admin.update(change, lambda e: changes.pin(e, str(json.arm)))


@_action("unpin")
async def unpin(admin: Admin, change: Change, json: Inject[Nothing]) -> ChangeResult:
    """End a pin."""
    return await admin.update(change, changes.unpin)


@_action("exclude")
async def exclude(admin: Admin, change: Change, json: Inject[Span]) -> ChangeResult:
    """Take a span of time out of the statistics, and reopen the verdict."""
    start, end = _epoch_s(json.start), _epoch_s(json.end)
    return await admin.update(change, lambda e: changes.exclude(e, start, end, time.time()))


@_action("include")
async def include(admin: Admin, change: Change, json: Inject[OpenSpan]) -> ChangeResult:
    """Undo the exclusions that overlap a span."""
    start = -math.inf if json.start is None else _epoch_s(json.start)
    end = math.inf if json.end is None else _epoch_s(json.end)
    return await admin.update(change, lambda e: changes.include(e, start, end))


async def _arms_with_data(admin: Admin, reporter: Reporter, name: str, spec: Spec) -> set[str]:
    """An arm is taken to have data unless Redis says that it has none."""
    names = {str(getattr(arm, "name", arm)) for arm in spec.arms}
    current = await admin.newest(name)
    if current and changes.replaced_models(current, spec):
        with contextlib.suppress(Unavailable):
            return await reporter.arms_with_data(current)
    return names


async def _leader(admin: Admin, reporter: Reporter, name: str) -> str:
    experiment = existing(await admin.newest(name), name)
    live = {arm.name for arm in experiment.arms if arm.live}
    if experiment.verdict and experiment.verdict.winner in live:
        return experiment.verdict.winner
    try:
        report = await reporter.report(experiment)
    except Unavailable as error:
        raise Unavailable(f"name a winner, because the leader cannot be read: {error}") from None
    return max((arm for arm in report.arms if arm.name in live), key=lambda arm: arm.pbest).name


def _epoch_s(moment: float | str) -> float:
    seconds = epoch_ms(moment) / 1000
    if not 0 <= seconds < _YEAR_3000_S:
        raise AdpickError(f"{moment} is not a time between the years 1970 and 3000")
    return seconds


handlers = [apply, pause, resume, stop, archive, disable, enable, pin, unpin, exclude, include]
