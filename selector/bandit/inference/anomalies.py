"""Tests for trouble in [P, K] counts by period, oldest first.

They run all the time on every experiment, so each needs both a large effect and odds of millions to
one against chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from selector.bandit.arrays import Flags, Floats
from selector.bandit.inference.time_effects import TINY, by_arm

SILENT_CLICKS = 25
SURGE_FACTOR = 4
_SURGE_LOG_ODDS = 15
_BASELINE_CLICKS = 10  # With fewer, there is no earlier rate to speak of.
_SURGE_SPANS = (1, 4, 16)
_TIRED_SCORE = 4.7
_TIRED_RATIO = 0.8
_MISMATCH_SCORE = 6
_MISMATCH_GAP = 0.1


@dataclass(frozen=True)
class Surge:
    arm: int | None  # None: all arms together.
    first: int  # period
    last: int
    factor: float


def silent_from(impressions: Floats, clicks: Floats, mature: int, dispersion: float) -> int | None:
    """The period from which there are improbably no clicks, given that there were some before.

    Only the first `mature` periods are old enough for a lack of clicks to mean anything.
    """
    first = int(np.flatnonzero(clicks.any(axis=1))[-1]) + 1
    if first >= mature:
        return None
    total = clicks.sum()
    missing = impressions[first:mature].sum(axis=0) @ _rates(impressions[:first], clicks[:first])
    # The chance that all the clicks would fall before that period, were the rates steady.
    log_odds = total / dispersion * np.log1p(missing / total)
    return first if log_odds > SILENT_CLICKS else None


def surge(impressions: Floats, clicks: Floats) -> Surge | None:
    """The clearest span in which an arm, or all of them, got several times their earlier rate."""
    # Before the first click, the click topic may simply not have been connected.
    begin = int(clicks.any(axis=1).argmax())
    exposure = _running(impressions[begin:], impressions[begin:] @ _rates(impressions, clicks))
    seen = _running(clicks[begin:], clicks[begin:].sum(axis=1))
    found = [hit for span in _SURGE_SPANS if (hit := _surge_over(exposure, seen, span))]
    if not found:
        return None
    _, first, last, column, factor = max(found)
    return Surge(column if column < clicks.shape[1] else None, begin + first, begin + last, factor)


def _running(by_arm: Floats, together: Floats) -> Floats:
    return np.cumsum(np.column_stack([by_arm, together]), axis=0)


def _surge_over(
    exposure: Floats, seen: Floats, span: int
) -> tuple[float, int, int, int, float] | None:
    """A likelihood ratio test of each `span` periods against SURGE_FACTOR × the rate before."""
    before, clicks = seen[:-span], seen[span:] - seen[:-span]
    shown_before, shown = exposure[:-span], SURGE_FACTOR * (exposure[span:] - exposure[:-span])
    suspect = (clicks * shown_before > before * shown) & (before >= _BASELINE_CLICKS)
    if not suspect.any():
        return None
    before, clicks, shown_before, shown = (
        a[suspect] for a in (before, clicks, shown_before, shown)
    )
    rate = (before + clicks) / (shown_before + shown)
    log_odds = rel_entr(clicks, rate * shown) + rel_entr(before, rate * shown_before)
    worst = int(log_odds.argmax())
    if log_odds[worst] < _SURGE_LOG_ODDS:
        return None
    row, column = np.argwhere(suspect)[worst].tolist()
    factor = SURGE_FACTOR * clicks / (shown + TINY) * shown_before / before
    return float(log_odds[worst]), row + 1, row + span, column, float(factor[worst])


def tiring(impressions: Floats, clicks: Floats, dispersion: Floats) -> Flags:
    """Which arms' rates fell at some point, both outright and against the other arms'."""
    if len(clicks) < 2:
        return np.zeros(clicks.shape[1], np.bool_)
    share = impressions * _rates(impressions, clicks)
    share /= share.sum(axis=1, keepdims=True) + TINY
    expected = share * clicks.sum(axis=1, keepdims=True)
    surplus = np.cumsum(clicks - expected, axis=0)
    information = np.cumsum(expected * (1 - share), axis=0)
    earlier = information / (information[-1] + TINY)
    surplus -= earlier * surplus[-1]
    # The addend keeps the skew of a handful of clicks from passing for a trend.
    variance = information * (1 - earlier) + 5
    fell = surplus > np.maximum(
        _TIRED_SCORE * np.sqrt(variance * dispersion), -np.log(_TIRED_RATIO) * variance
    )
    if fell.any():
        shown, seen = np.cumsum(impressions, axis=0), np.cumsum(clicks, axis=0)
        fell &= (seen[-1] - seen) * shown < _TIRED_RATIO * seen * (shown[-1] - shown)
    return np.asarray(fell.any(axis=0))


def mismatches(inverse: Floats, squared: Floats, least: Floats, dispersion: float) -> Floats:
    """Each arm's impressions relative to what their probabilities promise; 1 where they agree.

    For any arm, the sum of 1 / probability over its impressions estimates the number of requests,
    so all arms' sums should be alike. `least` is the smallest probability that each could have had.
    """
    independent = inverse**2 / (squared + TINY)
    requests = independent.sum(axis=1, keepdims=True)
    odds = np.where(inverse > 0, squared / (inverse + TINY), 1 / (least + TINY))
    variance = np.maximum(squared, requests * odds).sum(axis=0)
    totals = inverse.sum(axis=0)
    busiest = independent.sum(axis=0).argmax()
    gap = np.abs(totals - totals[busiest])
    noise = _MISMATCH_SCORE * np.sqrt(dispersion * (variance + variance[busiest]))
    wrong = gap > np.maximum(noise, _MISMATCH_GAP * totals[busiest])
    return np.where(wrong, totals / (totals[busiest] + TINY), 1)


def _rates(impressions: Floats, clicks: Floats) -> Floats:
    return by_arm(clicks) / (by_arm(impressions) + TINY)
