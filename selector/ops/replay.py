"""Publishes a click log as events, so that it counts once however often it is replayed.

Two things make a repeat harmless. Its decision ids are the same, so while the first replay's
impressions are remembered it is a duplicate. Its timestamps are the same, so afterwards it is late.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import xxhash
from msgspec.structs import replace

from selector.bandit.arrays import Flags
from selector.errors import Conflict, TooLarge
from selector.events.schema import Click, Impression
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Experiment, Spec
from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.limits import MAX_ARMS
from selector.offline.tables import clicklog
from selector.offline.tables.reader import Labels, ReadOptions, read_table
from selector.settings import Settings

PART_ROWS = 250_000
"""Rows that share a timestamp, taken just before they are first sent: few enough to send well
within the grace. A replay that takes hours, or is resumed a day later, still counts the rest."""

_BATCH_ROWS = 10_000  # Each send must end within the publisher's time limit.


@dataclass(frozen=True)
class ClickLog:
    arms: Labels
    clicked: Flags

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the parsed rows, so it does not depend on how the file was saved."""
        digest = xxhash.xxh3_128(msgspec.json.encode(self.arms.names))
        digest.update(self.arms.codes.astype("<u4").tobytes())
        digest.update(self.clicked.tobytes())
        return digest.hexdigest()


@dataclass
class Replayed:
    experiment: str
    impressions: int
    clicks: int
    arms: int
    created: bool = False
    new: int = 0  # Rows that no earlier replay had started on.
    duplicate: int = 0  # Rows of an earlier replay. Any that it failed to send count now.
    late: int = 0  # Rows of an earlier replay, too long ago for any of them to count.


def read_click_log(
    path: Path, arm: str | None, click: str | None, reading: ReadOptions
) -> ClickLog:
    columns = clicklog.headed(clicklog.ARM, arm), clicklog.headed(clicklog.CLICK, click)
    table = read_table(path, columns, reading)
    arms = table.labels(columns[0].name)
    if len(arms.names) > MAX_ARMS:
        raise TooLarge(
            f"{columns[0].name} has {len(arms.names):,} different values, and an experiment has at "
            f"most {MAX_ARMS:,} arms. Check --arm-column"
        )
    return ClickLog(arms, table[columns[1].name] == 1)


async def replay(
    log: ClickLog, name: str, settings: Settings, advance: Callable[[int], object]
) -> Replayed:
    """Calls `advance` with each number of rows that Kafka has acknowledged."""
    rows = range(len(log.clicked))
    done = Replayed(name, len(rows), int(log.clicked.sum()), len(log.arms.names))
    async with ControlLog(settings) as control, Publisher(settings) as publisher:
        done.created = name not in control.experiments
        for part in _split(rows, PART_ROWS):
            key, now = f"{log.digest}:{part.start}" if part.start else log.digest, time.time()
            edit = functools.partial(_stamped, name=name, arms=log.arms.names, key=key, now=now)
            experiment = await control.change(name, "replay", edit)
            ts = experiment.replays[key]
            if ts == now:
                done.new += len(part)
            elif now - ts < experiment.options.click_window_s + settings.grace_s:
                done.duplicate += len(part)
            else:
                done.late += len(part)
            for batch in _split(part, _BATCH_ROWS):
                await publisher.events(*events(log, name, batch, ts))
                advance(len(batch))
    return done


def _split(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _stamped(
    current: Experiment | None, name: str, arms: list[str], key: str, now: float
) -> Experiment:
    experiment = current or apply_spec(None, name, Spec(arms=[*arms]), now, set())
    _check_fits(experiment, arms)
    return replace(experiment, replays={key: now} | experiment.replays)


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


def events(log: ClickLog, name: str, rows: range, ts: float) -> tuple[list[bytes], list[bytes]]:
    prefix = xxhash.xxh3_128_hexdigest(f"{log.digest}:{name}".encode())[:24]
    encode, arms, span = msgspec.json.encode, log.arms.names, slice(rows.start, rows.stop)
    shown = zip(rows, log.arms.codes[span].tolist(), strict=True)
    clicked = np.flatnonzero(log.clicked[span]) + rows.start
    return (
        [encode(Impression(f"{prefix}-{row}", name, arms[arm], ts)) for row, arm in shown],
        [encode(Click(f"{prefix}-{row}", ts)) for row in clicked],
    )
