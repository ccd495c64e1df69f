"""Noticing that the leader's advantage over a rival has fallen, so that older evidence misleads.

This is a generalised likelihood ratio CUSUM (Lorden, 1971) on each rival's rate relative to the
leader's. It compares the two within periods, by Mantel-Haenszel sums, so that what moves all rates
alike is no change.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from selector.bandit.arrays import TINY, Flags, Floats, Ints
from selector.bandit.inference.evidence import Sample

LOG_ODDS = np.log(100)
_LEAST_CHANCES = (
    1000  # Early on, the leader leads by luck, and its return to the mean is no change.
)


@dataclass(frozen=True)
class Change:
    """[B]: the clearest fall. It is significant where `margin` is positive."""

    margin: Floats  # Its log likelihood ratio, less what chance gives once in a hundred lives.
    log_ratio: Floats
    period: Ints  # The first after it.
    rival: Ints
    before: Floats  # The rival's rate over the leader's.
    after: Floats


def clearest_change(sample: Sample, dispersion: Floats, leader: Ints, rivals: Flags) -> Change:
    """A fall after which the leader is still clearly ahead does not count."""
    sums = _sums_against(sample, leader) * (rivals / dispersion[:, None])[:, None]
    through = sums.cumsum(axis=2)
    total, before = through[:, :, -1:], through - sums
    after = np.maximum(total - before, 0)
    ratio = _ratio(total)
    scores = _log_ratio(before, ratio) + _log_ratio(after, ratio)
    scores *= after[0] * before[1] > before[0] * after[1]
    periods = scores.argmax(axis=1)[:, None]
    before, after = (np.take_along_axis(s, periods[None], axis=2)[:, :, 0] for s in (before, after))
    ahead = (after[0] < after[1]) & (_log_ratio(after, 1.0) > LOG_ODDS)
    scores = scores.max(axis=1) * ~ahead
    rival = scores.argmax(axis=-1)
    chosen = np.arange(len(rival)), rival
    # Each event of a rival is another chance of a false alarm, so the bar rises with their number.
    bar = LOG_ODDS + np.log(_LEAST_CHANCES + total[0].sum(axis=(1, 2)))
    return Change(
        scores[chosen] - bar,
        scores[chosen],
        periods[:, 0][chosen],
        rival,
        _ratio(before)[chosen],
        _ratio(after)[chosen],
    )


def _sums_against(sample: Sample, leader: Ints) -> Floats:
    """[3, B, P, K]: each arm's weighted events, the leader's, and both again by the arm's weight.

    An arm's event weighs the leader's share of the two arms' impressions, and the other way round.
    """
    own = leader[:, None, None, None]
    shown, events = (np.take_along_axis(a, own, -1) for a in (sample.impressions, sample.events))
    weights = (shown + TINY) / (shown + sample.impressions + 2 * TINY)
    theirs, ours = sample.events * weights, events * (1 - weights)
    sums = np.array([theirs, ours, (theirs + ours) * weights]).sum(axis=3)
    if pairs := sample.pairs:
        weighted, squared = pairs.weighted.clip(0), pairs.squared.clip(0)
        for side, (one, other) in enumerate(
            [(pairs.arms, pairs.rivals), (pairs.rivals, pairs.arms)]
        ):
            met = np.flatnonzero(other == leader[pairs.members])
            places = pairs.members[met], pairs.periods[met], one[met]
            np.add.at(sums[side], places, weighted[met])
            np.add.at(sums[2], places, weighted[met] - squared[met] if side else squared[met])
    return np.asarray(sums)


def _ratio(sums: Floats) -> Floats:
    return np.asarray((sums[0] + 1e-9) / (sums[1] + 1e-9))


def _log_ratio(sums: Floats, ratio: Floats | float) -> Floats:
    """Of the sums' own ratio against a given one, for counts with their mean and variance."""
    weight = ((sums[2] + 1e-9) / (sums[0] + sums[1] + 2e-9)).clip(1e-9, 1 - 1e-9)
    theirs, ours = sums[0] / weight, sums[1] / (1 - weight)
    share = (theirs + ours) / (ratio * (1 - weight) + weight)
    return np.asarray(
        rel_entr(theirs, share * ratio * (1 - weight)) + rel_entr(ours, share * weight)
    )
