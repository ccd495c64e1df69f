"""The routes of the controls, and with them all the routes that concern changes."""

import math
import time

from litestar import post
from litestar.di import NamedDependency as Inject
from msgspec.structs import replace

from selector.api.http.routes import definitions, history, templates
from selector.api.http.routes.dependencies import EXPERIMENT, Nothing, changing
from selector.api.http.routes.results import Change, ChangeResult
from selector.api.messages import ArmChoice, OpenSpan, Span, WinnerChoice
from selector.api.reporter import Reporter
from selector.errors import AdpickError, Unavailable
from selector.events.schema import epoch_ms
from selector.experiments import changes
from selector.experiments.experiment import Experiment
from selector.policy.document import traffic_shares

_YEAR_3000_S = 32_503_680_000


def _action(name: str) -> post:
    return post(f"{EXPERIMENT}/{name}", **changing("operator"))


@_action("pause")
async def pause(change: Inject[Change], json: Inject[Nothing]) -> ChangeResult:
    """Freeze the traffic shares."""

    def freeze(experiment: Experiment) -> Experiment:
        change.snapshot.require_ready()
        belief = change.belief(experiment)
        shares = traffic_shares(replace(experiment, pinned=None), belief, time.time())
        return changes.pause(experiment, shares)

    return await change.update(freeze)


@_action("resume")
async def resume(change: Inject[Change], json: Inject[Nothing]) -> ChangeResult:
    """End a pause, or set a verdict aside."""
    return await change.update(lambda e: changes.resume(e, time.time()))


@_action("stop")
async def stop(
    change: Inject[Change], json: Inject[WinnerChoice], reporter: Inject[Reporter]
) -> ChangeResult:
    """Give a winner the traffic. With none named, approve a verdict or take the leader."""
    winner = await _leader(change, reporter) if json.winner is None else json.winner
    named = json.winner is not None
    return await change.update(lambda e: changes.stop(e, str(winner), time.time(), named))


@_action("archive")
async def archive(change: Inject[Change], json: Inject[Nothing]) -> ChangeResult:
    """End an experiment for good. Its report stays."""
    return await change.update(changes.archive)


@_action("disable")
async def disable(change: Inject[Change], json: Inject[ArmChoice]) -> ChangeResult:
    """Take an arm out of the traffic."""
    return await change.update(lambda e: changes.disable(e, str(json.arm)))


@_action("enable")
async def enable(change: Inject[Change], json: Inject[ArmChoice]) -> ChangeResult:
    """Put a disabled arm back."""
    return await change.update(lambda e: changes.enable(e, str(json.arm)))


@_action("pin")
async def pin(change: Inject[Change], json: Inject[ArmChoice]) -> ChangeResult:
    """Send all traffic to one arm."""
    return await change.update(lambda e: changes.pin(e, str(json.arm)))


@_action("unpin")
async def unpin(change: Inject[Change], json: Inject[Nothing]) -> ChangeResult:
    """End a pin."""
    return await change.update(changes.unpin)


@_action("exclude")
async def exclude(change: Inject[Change], json: Inject[Span]) -> ChangeResult:
    """Take a span of time out of the statistics, and reopen the verdict."""
    start, end = _epoch_s(json.start), _epoch_s(json.end)
    return await change.update(lambda e: changes.exclude(e, start, end, time.time()))


@_action("include")
async def include(change: Inject[Change], json: Inject[OpenSpan]) -> ChangeResult:
    """Undo the exclusions that overlap a span, or only the one that equals it."""
    start = -math.inf if json.start is None else _epoch_s(json.start)
    end = math.inf if json.end is None else _epoch_s(json.end)
    return await change.update(lambda e: changes.include(e, start, end))


async def _leader(change: Change, reporter: Reporter) -> str:
    experiment = await change.admin.newest(change.request.name)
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


_CONTROLS = [pause, resume, stop, archive, disable, enable, pin, unpin, exclude, include]
handlers = [*_CONTROLS, *definitions.handlers, *history.handlers, *templates.handlers]
