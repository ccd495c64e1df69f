"""The list of experiments."""

from collections.abc import AsyncIterator, Sequence
from itertools import batched
from typing import Annotated, Any

import msgspec
from litestar import MediaType, Response, get
from litestar.di import NamedDependency as Inject
from litestar.params import FromQuery, QueryParameter
from litestar.response import Stream

from selector.analysis.report import Report
from selector.analysis.report.schema import State
from selector.analysis.report.summary import ATTENTION_KINDS, FAILED, Summary, summarise
from selector.api.access import Caller
from selector.api.reporter import Reporter
from selector.api.snapshot.directory import Counts, Query, page_of
from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError
from selector.experiments.experiment import Experiment

MAX_PAGE = 500
_REPORTS_AT_ONCE = 200


class Page(msgspec.Struct):
    experiments: list[Summary]
    next: str | None  # The `cursor` of the following page.
    total: int  # Of those that match.
    counts: Counts


class Reports(msgspec.Struct):
    """The reply without `limit`, by name: each a Report, or a Summary if it cannot be assessed."""

    experiments: list[Any]


@get("/v1/experiments", role="client", response_type=Page, also_gives=Reports)
async def reports(
    snapshot: Inject[Snapshot],
    reporter: Inject[Reporter],
    caller: Inject[Caller],
    limit: Annotated[int | None, QueryParameter(ge=1, le=MAX_PAGE)] = None,
    cursor: FromQuery[str] = "",
    in_state: Annotated[State | None, QueryParameter(name="state")] = None,
    q: FromQuery[str] = "",
    attention: FromQuery[bool] = False,
    kind: FromQuery[str] = "",
) -> Response[Any]:
    """A page of summaries: those that need attention first, and archived ones last."""
    snapshot.require_ready()
    if kind and kind not in ATTENTION_KINDS:
        raise AdpickError(f"kind is one of {', '.join(ATTENTION_KINDS)}")
    entries, counts = await snapshot.directory.search(
        Query(caller.experiments, in_state, q, attention, kind)
    )
    if limit is None:
        names = sorted(entry.name for entry in entries)
        return await _every_report(reporter, [e for e in map(snapshot.experiments.get, names) if e])
    shown, following = await page_of(entries, cursor, limit)
    page = Page(await reporter.summaries(snapshot, shown), following, len(entries), counts)
    return Response(page, media_type=MediaType.JSON)


async def _every_report(reporter: Reporter, experiments: Sequence[Experiment]) -> Stream:
    """Streamed, as it can be hundreds of megabytes. The first part decides the status."""
    first = await _encoded(reporter, experiments[:_REPORTS_AT_ONCE])

    async def parts() -> AsyncIterator[bytes]:
        yield b'{"experiments":[' + first
        for part in batched(experiments[_REPORTS_AT_ONCE:], _REPORTS_AT_ONCE, strict=False):
            yield b"," + await _encoded(reporter, part)
        yield b"]}"

    return Stream(parts(), media_type=MediaType.JSON)


async def _encoded(reporter: Reporter, experiments: Sequence[Experiment]) -> bytes:
    """One that cannot be assessed has a summary that says so."""
    return b",".join(
        msgspec.json.encode(
            report
            if isinstance(report, Report)
            else msgspec.structs.replace(summarise(experiment, None), attention=(FAILED,))
        )
        for experiment, report in zip(experiments, await reporter.reports(experiments), strict=True)
    )


handlers = [reports]
