"""An experiment that opens with a sorted log, in which the order of the rows means nothing.

Read as time, that order would be a level that soars and collapses, an outage or a surge. So such
an opening counts as one period, and its totals decide.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.bandit.counts.tally import BY_PERIOD, Tally

_BURST_S = 60


def sorted_periods(tally: Tally, live: Flags) -> int:
    """How many of the first periods are a sorted log. The runs of a simulation get one answer."""
    if len(tally.starts) < 2:
        return 0
    runs = tuple(range(tally.clicks.ndim - 2))
    shown, clicks = (part.sum(axis=runs)[:, live] for part in (tally.impressions, tally.clicks))
    burst = _burst(tally)
    count = max(_arm_after_arm(shown, burst), burst if _bunched(clicks[:burst]) else 0)
    return count if clicks[:count].any() else 0


def as_one_period(tally: Tally, count: int) -> Tally:
    """The same tally with its first `count` periods merged."""
    if count < 2:
        return tally
    merged: dict[str, Any] = {}
    for name in BY_PERIOD:
        counts = getattr(tally, name)
        first, rest = counts[..., :count, :], counts[..., count:, :]
        merged[name] = np.concatenate([first.sum(axis=-2, keepdims=True), rest], axis=-2)
    starts = np.delete(tally.starts, slice(1, count))
    return replace(tally, starts=starts, ends=tally.ends[count - 1 :], **merged)


def _burst(tally: Tally) -> int:
    """The periods before the first pause, if they may all have been sent within a minute."""
    count = _leading(tally.starts[1:] == tally.ends[:-1]) + 1
    return count if tally.starts[count - 1] - tally.ends[0] < _BURST_S else 0


def _bunched(clicks: Floats) -> bool:
    """Whether each arm's clicks lie in one short stretch, which a period's end may have cut."""
    begun, unfinished = clicks.cumsum(axis=0) > 0, clicks[::-1].cumsum(axis=0)[::-1] > 0
    return bool(((begun & unfinished).sum(axis=0) <= max(len(clicks) // 3, 2)).all())


def _arm_after_arm(shown: Floats, burst: int) -> int:
    """The periods before any two arms share two in a row, if several arms took turns in them.

    Long turns may have met different levels, so they count only until they are outweighed.
    """
    present = shown > 0
    apart = _leading((present[1:] & present[:-1]).sum(axis=1) < 2)
    count = len(shown) if apart == len(shown) - 1 else apart
    turns = present[:count][present[:count].sum(axis=1) == 1].any(axis=0).sum()
    return count if turns >= 2 and (count <= burst or 2 * shown[:count].sum() > shown.sum()) else 0


def _leading(flags: Flags) -> int:
    return int(np.logical_and.accumulate(flags).sum())
