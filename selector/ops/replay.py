"""Publishes a click log as events, so that it counts once however often it is replayed.

The experiment records each stretch of rows that it was sent, under a hash of the log up to that
stretch's end, with the time that the rows were stamped. A log that has grown still begins with
those rows, which keep their ids and stamps: they are duplicates, or too old to be sent.
"""

import functools
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
import xxhash
from msgspec.structs import replace

from selector.bandit.arrays import Floats
from selector.errors import Conflict
from selector.events.schema import Click, Impression
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Experiment, Spec
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.ops.click_log import ClickLog, split
from selector.settings import Settings

PART_ROWS = 250_000
"""Each part's stamp is recorded just before it is first sent. Parts share one while it is fresh,
and a replay that takes hours, or is resumed a day later, still counts the rest."""

_BATCH_ROWS = 10_000  # Each send must end within the publisher's time limit.
_PERIODS = 60  # A log's own times are pressed into this many seconds, each a period of its own.
_STRETCH = re.compile(r"(\w+)=(\d+)-(\d+)")


@dataclass(frozen=True)
class Stretch:
    """The rows that one replay added."""

    rows: range
    digest: str
    own_ids: bool  # A row that has a decision id is known by it, and any other by its position.

    @property
    def key(self) -> str:
        return f"{self.digest}={self.rows.start}-{self.rows.stop}"

    def part_key(self, part: range) -> str:
        return f"{self.digest}:{part.start}" if part.start else self.digest


@dataclass
class Replayed:
    experiment: str
    impressions: int
    clicks: int
    arms: int
    created: bool = False
    new: int = 0  # Rows that no earlier replay had started on.
    duplicate: int = 0  # Rows of an earlier replay. Any that it failed to send count now.
    late: int = 0  # Rows of an earlier replay, too long ago to count, so not sent again.
    unrelated: bool = False  # The experiment has had other logs, and this one continues none.


async def replay(
    log: ClickLog, name: str, settings: Settings, advance: Callable[[int], object]
) -> Replayed:
    """Calls `advance` with each number of rows that is done with."""
    done, arms = Replayed(name, log.size, log.clicks, len(log.arms)), list(log.arms)
    async with ControlLog(settings) as control, Publisher(settings) as publisher:
        known = control.experiments.get(name)
        # The join still remembers the ids that were sent to a deleted experiment of this name.
        gone = [each.number for each in control.deleted.values() if each.name == name]
        scope = f"{name}:{gone[-1]}" if gone else name
        done.created, earlier = known is None, known.replays if known else {}
        for stretch in stretches(log, earlier):
            times, ts = log.times(stretch.rows), None
            for part in split(stretch.rows, PART_ROWS):
                key, now = stretch.part_key(part), time.time()
                edit = functools.partial(_stamped, name, arms, (key, stretch.key), ts, now)
                experiment = await control.change(name, "replay", edit)
                ts, window_s = experiment.replays[key], experiment.options.click_window_s
                if now - ts >= window_s + settings.grace_s:
                    done.late += len(part)
                    advance(len(part))
                    continue
                done.new += len(part) * (key not in earlier)
                done.duplicate += len(part) * (key in earlier)
                for batch in split(part, _BATCH_ROWS):
                    stamps = _stamps(log.rows(batch)["time"], times, ts, window_s)
                    await publisher.events(*_events(log, name, scope, stretch, batch, stamps))
                    advance(len(batch))
    done.unrelated = bool(earlier) and done.new == log.size
    return done


def stretches(log: ClickLog, replays: Mapping[str, float]) -> list[Stretch]:
    """The log, cut where earlier replays of its first rows ended."""
    recorded = [match.groups() for match in map(_STRETCH.fullmatch, replays) if match]
    starts = {digest: int(start) for digest, start, _ in recorded}
    ends = sorted({int(end) for _, _, end in recorded if int(end) < log.size}, reverse=True)

    def ending(end: int) -> Stretch:
        plain, marked = log.digests(end)
        digest = plain if plain in replays or plain in starts else marked
        return Stretch(range(starts.get(digest, 0), end), digest, digest != plain)

    last = ending(log.size)
    if last.digest not in replays and last.digest not in starts:
        start = next((end for end in ends if ending(end).digest in starts), 0)
        last = Stretch(range(start, log.size), last.digest, last.own_ids)
    found = [last]
    while start := found[-1].rows.start:
        found.append(ending(start))
    return found[::-1]


def _stamped(
    name: str,
    arms: list[str],
    keys: tuple[str, ...],
    previous: float | None,
    now: float,
    current: Experiment | None,
) -> Experiment:
    """A log is evidence as it stands, so a new experiment does not wait for it to span a day."""
    experiment = current or apply_spec(None, name, Spec(arms=[*arms], min_duration_s=0), now, set())
    _check_fits(experiment, arms)
    fresh = previous is not None and now - previous < experiment.options.click_window_s / 2
    stamp = previous if previous and fresh else now
    return replace(experiment, replays=dict.fromkeys(keys, stamp) | experiment.replays)


def _check_fits(experiment: Experiment, arms: list[str]) -> None:
    name = experiment.name
    if experiment.archived:
        raise Conflict(f"{name!r} is archived. Replay under another name")
    if experiment.options.reward != "click":
        raise Conflict(f"{name!r} counts value, and a click log has none. Use another name")
    # Adding them here would send live traffic to arms that nobody has set up.
    if unknown := sorted(set(arms) - {arm.name for arm in experiment.arms}):
        raise Conflict(
            f"{name!r} lacks {len(unknown)} of the log's arms: {unknown[:10]}. Add them with "
            "`adpick apply`, or replay under another name"
        )


def _stamps(times: Floats, ends: tuple[float, float], ts: float, window_s: float) -> Floats:
    """Arms are compared within a period. Without times, all the rows are one, in whatever order."""
    earliest, latest = ends
    if not 0 < latest - earliest < np.inf:
        return np.full(len(times), ts)
    return np.asarray(
        ts - np.floor((latest - times) / (latest - earliest) * min(_PERIODS, window_s / 4))
    )


def _events(
    log: ClickLog, name: str, scope: str, stretch: Stretch, span: range, stamps: Floats
) -> tuple[list[bytes], list[bytes]]:
    rows, arms, encode = log.rows(span), list(log.arms), msgspec.json.encode
    prefix = xxhash.xxh3_128_hexdigest(f"{stretch.digest}:{scope}".encode())[:24]
    ids, own = [f"{prefix}-{row}" for row in span], xxhash.xxh3_64_hexdigest(scope.encode())
    for at in np.flatnonzero(rows["decision_id"].any(axis=1) & stretch.own_ids):
        ids[at] = f"{own}-{rows['decision_id'][at].tobytes().hex()}"
    shown = zip(ids, rows["arm"].tolist(), stamps.tolist(), strict=True)
    return (
        [encode(Impression(id_, name, arms[arm], ts)) for id_, arm, ts in shown],
        [encode(Click(ids[at], float(stamps[at]))) for at in np.flatnonzero(rows["click"])],
    )
