"""Routes that read experiments."""

import time
from typing import Any

import msgspec
import numpy as np
from litestar import Response, get, route
from litestar.di import NamedDependency as Given
from litestar.params import FromPath

from selector.analysis.report import Report
from selector.api.http.routes.dependencies import EXPERIMENT, revised
from selector.api.messages import Bootstrap, History, Replicates
from selector.api.service import Service
from selector.experiments.experiment import Experiment
from selector.store.store import TrendPoint


class Reports(msgspec.Struct):
    experiments: list[Report]


class Trend(msgspec.Struct):
    """A point's lists follow `arms`, and are shorter from before an arm was added."""

    arms: list[str]
    points: list[TrendPoint]


@get("/v1/experiments", role="client", replies=Reports)
async def reports(service: Given[Service]) -> dict[str, Any]:
    """Every experiment's latest report, by name."""
    service.snapshot.require_ready()
    experiments = [experiment for _, experiment in sorted(service.snapshot.experiments.items())]
    return {"experiments": await service.reporter.recent(experiments)}


@get(EXPERIMENT, role="client", replies=Report)
async def report(service: Given[Service], name: FromPath[str]) -> Response[Any]:
    """The report, from the counts as they are now. Its ETag is the revision."""
    experiment = service.snapshot.experiment(name)
    return revised(await service.reporter.report(experiment), experiment.revision)


@get(f"{EXPERIMENT}/definition", role="client", replies=Experiment)
async def definition(service: Given[Service], name: FromPath[str]) -> Response[Any]:
    """Arms, options and the controls in force. Needs neither Redis nor Kafka."""
    experiment = service.snapshot.experiment(name)
    return revised(experiment, experiment.revision)


@get(f"{EXPERIMENT}/bootstrap", role="client")
async def bootstrap(service: Given[Service], name: FromPath[str]) -> Bootstrap:
    """Each arm's replicates as they are stored, without the prior."""
    experiment = service.snapshot.experiment(name)
    tally = await service.store.tally(experiment, time.time())
    sums = tally.sums.astype(np.int64) if experiment.options.reward == "click" else tally.sums
    rows = zip(experiment.arms, sums[:, 1:].tolist(), tally.counts[:, 1:].tolist(), strict=True)
    return Bootstrap([Replicates(arm.name, sums, counts) for arm, sums, counts in rows])


@get(f"{EXPERIMENT}/history", role="client")
async def history(service: Given[Service], name: FromPath[str]) -> History:
    """Every revision, oldest first."""
    return await service.editor.history(name)


@get(f"{EXPERIMENT}/trend", role="client")
async def trend(service: Given[Service], name: FromPath[str]) -> Trend:
    """pbest and traffic shares over the experiment's life."""
    arms = [arm.name for arm in service.snapshot.experiment(name).arms]
    return Trend(arms, await service.store.trend(name))


@route(EXPERIMENT, http_method="OPTIONS", status_code=204, include_in_schema=False)
async def methods() -> Response[None]:
    # Litestar's own answer knows only the first handler that is registered for a path.
    return Response(None, headers={"allow": "GET, OPTIONS, PUT"})


handlers = [methods, reports, report, definition, bootstrap, history, trend]
