"""Makes the change that a request asks for, and says what it did, or in a dry run would do."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct, field
from msgspec.structs import replace

from selector.api.admin_service import AdminService, ChangeRequest, existing
from selector.api.snapshot.memory import Snapshot
from selector.bandit.belief import Belief
from selector.bandit.counts.tally import CLICK
from selector.errors import Unavailable
from selector.experiments.changes import cautions, describe, in_force
from selector.experiments.experiment import Exclusion, Experiment
from selector.policy.document import traffic_shares
from selector.store.aggregates import AggregateRows
from selector.store.store import Store


class InForce(Struct):
    """`shares` are those of a request with no list, unit or context. Only a dry run gives them."""

    summary: str
    shares: dict[str, float] | None = None


class CountedSpan(Struct):
    """What leaves the statistics or comes back. Only a dry run counts, and only if Redis is up."""

    start: int = field(name="from")
    end: int = field(name="to")
    impressions: int | None = None
    clicks: int | None = None


class ChangeResult(Struct):
    """With no `changes`, nothing was written. A dry run's `revision` is the one that it saw."""

    name: str
    revision: int
    changes: list[str]
    dry_run: bool
    experiment: Experiment
    in_force: InForce
    spans: list[CountedSpan]
    warnings: list[str]


@dataclass(frozen=True)
class Change:
    request: ChangeRequest
    admin: AdminService
    snapshot: Snapshot
    store: Store
    forecast: bool  # Whether to work out the shares and counts.

    async def update(self, edit: Callable[[Experiment], Experiment]) -> ChangeResult:
        return await self.upsert(lambda current: edit(existing(current, self.request.name)))

    async def upsert(self, edit: Callable[[Experiment | None], Experiment]) -> ChangeResult:
        before, after = await self.admin.change(self.request, edit)
        spans = set(before.exclusions if before and not after.deleted else ()) ^ {*after.exclusions}
        result = ChangeResult(
            after.name,
            after.revision,
            describe(before, after),
            self.request.dry_run,
            after,
            InForce(in_force(after)),
            [CountedSpan(span.start, span.end) for span in sorted(spans, key=lambda s: s.start)],
            list(cautions(before, after, time.time())),
        )
        if self.forecast and self.snapshot.ready and not after.archived:
            result.in_force.shares = await asyncio.to_thread(
                traffic_shares, after, self.belief(after), time.time()
            )
        if self.forecast and spans:
            await self._count(after, result.spans)
        return result

    def belief(self, experiment: Experiment) -> Belief | None:
        return self.snapshot.beliefs.get(experiment.name)

    async def _count(self, experiment: Experiment, spans: list[CountedSpan]) -> None:
        try:
            [rows], _ = await self.store.rows([experiment])
        except Unavailable:
            return
        await asyncio.to_thread(_fill_counts, experiment, rows, spans)


def _fill_counts(experiment: Experiment, rows: AggregateRows, spans: list[CountedSpan]) -> None:
    """What another exclusion leaves out in any case is not counted, and nothing counts twice."""

    def totals(exclusions: list[Exclusion]) -> tuple[int, int]:
        tallies = [t for t in rows.tallies(replace(experiment, exclusions=(*exclusions,))) if t]
        clicks = sum(tally.outcomes[CLICK].events.sum() for tally in tallies)
        return int(sum(tally.impressions.sum() for tally in tallies)), int(clicks)

    changed = [Exclusion(start=span.start, end=span.end) for span in spans]
    others = [each for each in experiment.exclusions if each not in changed]
    left = [totals(others + changed[:taken]) for taken in range(len(spans) + 1)]
    for span, inside, outside in zip(spans, left, left[1:], strict=False):
        span.impressions, span.clicks = inside[0] - outside[0], inside[1] - outside[1]
