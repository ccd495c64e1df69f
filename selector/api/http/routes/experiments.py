"""Routes that read experiments."""

import time
from typing import Annotated, Any

import msgspec
import numpy as np
from litestar import Response, get
from litestar.di import NamedDependency as Inject
from litestar.params import FromPath, FromQuery, QueryParameter

from selector.analysis.report import Report
from selector.analysis.report.timeline import MAX_CHARTED_ARMS, Days, Rates
from selector.api.http.routes import lists
from selector.api.http.routes.dependencies import EXPERIMENT, allowing, with_etag
from selector.api.messages import Bootstrap, Replicates
from selector.api.reporter import Reporter
from selector.api.snapshot.memory import Snapshot
from selector.errors import NotFound
from selector.experiments.experiment import Experiment
from selector.store.feed import TrendPoint
from selector.store.store import Store


class Trend(msgspec.Struct):
    """A point's lists follow `arms`, and are shorter from before an arm was added."""

    arms: list[str]
    points: list[TrendPoint]


@get(EXPERIMENT, role="client", response_type=Report)
async def report(
    snapshot: Inject[Snapshot], reporter: Inject[Reporter], name: FromPath[str]
) -> Response[Any]:
    """The report, from the counts as they are now. Its ETag is the revision."""
    experiment = snapshot.experiment(name)
    return with_etag(await reporter.report(experiment), experiment.revision)


@get(f"{EXPERIMENT}/definition", role="client", response_type=Experiment)
async def definition(snapshot: Inject[Snapshot], name: FromPath[str]) -> Response[Any]:
    """Arms, options and the controls in force. Needs neither Redis nor Kafka."""
    experiment = snapshot.experiment(name)
    return with_etag(experiment, experiment.revision)


@get(f"{EXPERIMENT}/bootstrap", role="client")
async def bootstrap(
    snapshot: Inject[Snapshot], store: Inject[Store], name: FromPath[str]
) -> Bootstrap:
    """Each arm's replicates as they are stored, without the prior."""
    experiment = snapshot.experiment(name)
    tally = await store.tally(experiment, time.time())
    reward, counts = experiment.options.reward, tally.counts[0, :, 1:].astype(np.int64)
    totals = tally.outcomes[reward].sums[0, :, 1:]
    sums = totals.astype(np.int64) if reward == "click" else totals
    rows = zip(experiment.arms, sums.tolist(), counts.tolist(), strict=True)
    return Bootstrap([Replicates(arm.name, sums, counts) for arm, sums, counts in rows])


@get(f"{EXPERIMENT}/trend", role="client")
async def trend(snapshot: Inject[Snapshot], store: Inject[Store], name: FromPath[str]) -> Trend:
    """pbest and traffic shares over the experiment's life."""
    arms = [arm.name for arm in snapshot.experiment(name).arms]
    return Trend(arms, await store.trend(name))


@get(f"{EXPERIMENT}/days", role="client")
async def days(snapshot: Inject[Snapshot], reporter: Inject[Reporter], name: FromPath[str]) -> Days:
    """Counts and rates by arm and UTC day."""
    return await reporter.days(snapshot.experiment(name))


@get(f"{EXPERIMENT}/rates", role="client")
async def rates(
    snapshot: Inject[Snapshot],
    reporter: Inject[Reporter],
    name: FromPath[str],
    outcome: FromQuery[str] = "",
    arm: Annotated[list[str] | None, QueryParameter(max_items=MAX_CHARTED_ARMS)] = None,
    points: Annotated[int, QueryParameter(ge=2, le=1000)] = 120,
) -> Rates:
    """Rates by arm over time, in at most `points` spans: the reward's, and the busiest arms'."""
    experiment = snapshot.experiment(name)
    outcome, rows = outcome or experiment.options.reward, list(map(experiment.row_of, arm or ()))
    if outcome not in experiment.options.outcome_names:
        raise NotFound(f"{name!r} has no outcome {outcome!r}", "unknown_outcome")
    if arm and -1 in rows:
        raise NotFound(f"{name!r} has no arm {arm[rows.index(-1)]!r}", "unknown_arm")
    return await reporter.rates(experiment, outcome, rows, points)


handlers = [
    allowing("/v1/experiments", "GET, OPTIONS, PUT"),
    allowing(EXPERIMENT, "DELETE, GET, OPTIONS, PATCH, PUT"),
    *lists.handlers,
    report,
    definition,
    bootstrap,
    trend,
    days,
    rates,
]
