"""Tests for trouble in [B, P, K] counts by period, in which arms that are not live are zero.

They run all the time on every experiment, so each needs both a large effect and odds of millions to
one against chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from selector.bandit.arrays import TINY, Flags, Floats, Ints

SILENT_CLICKS = 25  # When so many are due, none comes once in e^25 times.
JUMP_FACTOR = 4  # A daily cycle can move a rate threefold.
_JUMP_LOG_ODDS = 15
_BASELINE_CLICKS = 10  # With fewer, there is no earlier rate to speak of.
_SURGE_SPANS = (1, 3, 8, 20)  # In periods.
_TIRED_SCORE = 4.7  # Standard errors: one in a million.
_TIRED_RATIO = 0.8
_MISMATCH_SCORE = 6
_MISMATCH_GAP = 0.1


@dataclass(frozen=True)
class Jump:
    """[B]: the clearest span in which a rate was far from what it had been before."""

    found: Flags
    arm: Ints  # K stands for all arms together.
    first: Ints  # period
    last: Ints
    factor: Floats


def silent_from(
    impressions: Floats, clicks: Floats, mature: Flags, dispersion: Floats, enough: float
) -> Ints:
    """The period from which there are improbably no clicks, or -1.

    Only `mature` periods are old enough for a lack of clicks to mean anything. An experiment that
    has never had a click needs `enough` impressions.
    """
    total = clicks.sum(axis=(1, 2))
    quiet = clicks.sum(axis=-1).cumsum(axis=1) >= total[:, None]
    quiet &= ~clicks.any(axis=-1)
    silent = ((quiet & mature)[:, None] @ impressions)[:, 0]
    missing = np.vecdot(silent, clicks.sum(axis=1) / ((~quiet[:, None] @ impressions)[:, 0] + TINY))
    # The chance that all the clicks would fall before that period, were the rates steady.
    log_odds = total / dispersion * np.log1p(missing / (total + TINY))
    found = np.where(total > 0, log_odds > SILENT_CLICKS, silent.sum(axis=-1) > enough)
    return np.where(found, quiet.argmax(axis=1), -1)


def surge(impressions: Floats, clicks: Floats, counted: Flags) -> Jump:
    """Several times the earlier rate, in a span that ends in one of the `counted` periods."""
    periods = np.arange(counted.shape[1])[None]
    spans = [np.where(counted & (periods >= n), periods - n, periods) for n in _SURGE_SPANS]
    return _jump(impressions, clicks, [(before, periods) for before in spans], JUMP_FACTOR)


def drop(impressions: Floats, clicks: Floats, mature: Flags) -> Jump:
    """A fraction of the earlier rate, in any span that ends with the last mature period."""
    periods = np.arange(mature.shape[1])[None]
    last = (periods * (mature & impressions.any(axis=-1))).max(axis=1, keepdims=True)
    return _jump(impressions, clicks, [(periods, np.maximum(last, periods))], 1 / JUMP_FACTOR)


def _jump(
    impressions: Floats, clicks: Floats, spans: list[tuple[Ints, Ints]], factor: float
) -> Jump:
    """A likelihood ratio test of each span against `factor` times the rate before it.

    A span is the period before it and its last one. Where the two are equal, it is empty.
    """
    # Before the first click, the click topic may simply not have been connected.
    connected = impressions * (clicks.sum(axis=-1, keepdims=True).cumsum(axis=1) > 0)
    exposure = _running(connected, (connected * _rates(impressions, clicks)).sum(axis=-1))
    seen = _running(clicks, clicks.sum(axis=-1))
    best, batch = np.zeros((5, len(clicks))), np.arange(len(clicks))[:, None]
    for span in spans:
        since, until = (np.broadcast_to(edge, seen.shape[:2]) for edge in span)
        before, shown_before = seen[batch, since], exposure[batch, since]
        during, shown = seen[batch, until] - before, exposure[batch, until] - shown_before
        suspect = (during * shown_before - before * factor * shown) * (factor - 1) > 0
        suspect &= before >= _BASELINE_CLICKS
        if suspect.any():
            members, rows, arms = np.nonzero(suspect)
            parts = (part[suspect] for part in (before, during, shown_before, shown))
            log_odds, ratio = _against(factor, *parts)
            np.maximum.at(best[0], members, log_odds)
            top = log_odds == best[0, members]
            at = members[top], rows[top]
            best[1:, members[top]] = arms[top], since[at] + 1, until[at], ratio[top]
    arm, first, last = best[1:4].astype(np.int64)
    return Jump(best[0] >= _JUMP_LOG_ODDS, arm, first, last, best[4])


def _against(
    factor: float, before: Floats, during: Floats, shown_before: Floats, shown: Floats
) -> tuple[Floats, Floats]:
    rate = (before + during) / (shown_before + factor * shown)
    log_odds = rel_entr(during, rate * factor * shown) + rel_entr(before, rate * shown_before)
    return log_odds, during / (shown + TINY) * shown_before / before


def _running(by_arm: Floats, together: Floats) -> Floats:
    return np.concatenate([by_arm, together[..., None]], axis=-1).cumsum(axis=1)


def tiring(impressions: Floats, clicks: Floats, dispersion: Floats) -> Flags:
    """[B, K]: which arms' rates fell at some point, both outright and against the other arms'.

    This is the score CUSUM of an arm's share of each period's clicks.
    """
    share = impressions * _rates(impressions, clicks)
    share /= share.sum(axis=-1, keepdims=True) + TINY
    expected = share * clicks.sum(axis=-1, keepdims=True)
    surplus = np.cumsum(clicks - expected, axis=1)
    information = np.cumsum(expected * (1 - share), axis=1)
    earlier = information / (information[:, -1:] + TINY)
    surplus -= earlier * surplus[:, -1:]
    # The addend keeps the skew of a handful of clicks from passing for a trend.
    variance = information * (1 - earlier) + 5
    fell = surplus > np.maximum(
        _TIRED_SCORE * np.sqrt(variance * dispersion[:, None]), -np.log(_TIRED_RATIO) * variance
    )
    if fell.any():
        shown, seen = np.cumsum(impressions, axis=1), np.cumsum(clicks, axis=1)
        fell &= (seen[:, -1:] - seen) * shown < _TIRED_RATIO * seen * (shown[:, -1:] - shown)
    return np.asarray(fell.any(axis=1))


def mismatches(weights: Floats, squared: Floats, heaviest: Floats, dispersion: Floats) -> Floats:
    """[B, K]: each arm's impressions relative to what their probabilities promise, or else 1.

    An arm's sum of importance weights estimates the number of requests (Horvitz-Thompson), so all
    arms' sums should be alike. `heaviest` is the largest weight that each could have had.
    """
    requests = (weights**2 / (squared + TINY)).sum(axis=-1, keepdims=True)
    usual = np.where(weights > 0, squared / (weights + TINY), heaviest[:, None])
    arms = np.maximum((heaviest > 0).sum(axis=-1), 1)[:, None, None]
    variance = np.maximum(squared, requests * usual / arms).sum(axis=1)
    totals = weights.sum(axis=1)
    busiest = (weights**2 / (squared + TINY)).sum(axis=1).argmax(axis=-1, keepdims=True)
    expected, spread = (np.take_along_axis(part, busiest, axis=-1) for part in (totals, variance))
    noise = _MISMATCH_SCORE * np.sqrt(dispersion[:, None] * (variance + spread))
    wrong = np.abs(totals - expected) > np.maximum(noise, _MISMATCH_GAP * expected)
    return np.asarray(np.where(wrong & (heaviest > 0), totals / (expected + TINY), 1))


def _rates(impressions: Floats, clicks: Floats) -> Floats:
    return np.asarray(clicks.sum(axis=1, keepdims=True) / (impressions.sum(axis=1)[:, None] + TINY))
