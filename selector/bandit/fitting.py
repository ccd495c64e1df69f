"""Fitting the ensemble: each member is a regression on one bootstrap replicate.

A member shrinks towards its own fixed draw from the prior, and not towards the prior's mean, so
that members disagree where there are no data (randomized priors).
"""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.bandit.departures import Departures, draw_spreads, learn_departures
from selector.bandit.features import STEPS, Feature
from selector.bandit.moments import unfold
from selector.bandit.pooling import Sums
from selector.bandit.rules import Rules
from selector.bandit.tally import Tally

SHARPEN = 1.0
DRAW = 1.0


def fit(tally: Tally, features: Sequence[Feature], rules: Rules) -> Floats:
    """[members, K, D]: one member for each replicate, in the units of the encoded context."""
    assert tally.xx is not None and tally.xy is not None
    xx, xy = unfold(tally.xx.swapaxes(0, 1)), tally.xy.swapaxes(0, 1)[..., None]
    owners = np.repeat(np.arange(len(features)), [feature.width for feature in features])
    basis = _basis(xx[0].sum(axis=0), np.array([not f.categories for f in features])[owners])
    mean, unit, ctr = _scale(tally, xx[..., 0, 0], xy[..., 0, 0], rules)
    gram = basis @ xx @ basis.T * ctr
    score = basis @ (xy - mean * xx[..., :1]) * (ctr / unit)

    everything = Sums(gram[:1], score[:1])
    departures = learn_departures(everything, owners, rules.prior.clicks**-0.5, mean / unit)
    rng = np.random.default_rng(0)  # A member keeps its draws from one fit to the next.
    spreads = draw_spreads(everything, departures, len(gram) - 1, rng)
    # Doubled, weights of 0 and 1 have the mean and the variance of the data's own.
    weights = _members(Sums(2 * gram[1:], 2 * score[1:]), departures, spreads, rng)
    _share_slopes(weights[..., 1:], spreads[:, owners] == 0, xx[0, :, 0, 0])

    centre = weights.mean(axis=0)
    models: Floats = (centre + (weights - centre) * SHARPEN * rules.exploration) @ basis * unit
    models[..., 0] += mean
    return models


def _basis(total: Floats, numeric: Flags) -> Floats:
    """Maps an encoded context to one centred on the traffic, with numbers scaled by their spread.

    An intercept is then an arm's average reward, and a range declared too wide does no harm.
    """
    count = max(total[0, 0], 1)
    means = total[0, 1:] / count
    variances = np.maximum((np.diag(total)[1:] + STEPS**2) / count - means**2, 1)
    basis = np.eye(len(total))
    basis[1:, 0] = -means
    basis[1:] /= np.where(numeric, 1.5 * np.sqrt(variances), 1)[:, None]
    return basis


def _scale(tally: Tally, counts: Floats, sums: Floats, rules: Rules) -> tuple[float, float, float]:
    """The prior's mean, the standard deviation that one click's worth of data leaves, and the CTR.

    `counts` and `sums` are [1 + R, K]. No sum of squares is stored: the replicates' scatter is one.
    """
    ctr = (tally.clicks.sum() + 1) / (tally.impressions.sum() + 1)
    count = max(counts[0].sum(), 1)
    mean = sums[0].sum() / count
    surplus = sums - mean * counts
    variance = ((2 * surplus[1:] - surplus[0]) ** 2).mean(axis=0).sum() / count
    if variance <= (1e-9 * mean) ** 2:  # All rewards so far are equal, as before the first click.
        variance = ctr
    return rules.prior.rate or mean, np.sqrt(variance * ctr), ctr


def _members(
    replicates: Sums, departures: Departures, spreads: Floats, rng: np.random.Generator
) -> Floats:
    members, arms, size, _ = replicates.score.shape
    # Arms come first, so that adding one leaves the others' draws as they were.
    normals = rng.standard_normal((arms, members, size, 1)).swapaxes(0, 1)
    draws = departures.roots(spreads)[:, None] @ normals * DRAW
    remainder = Sums(replicates.gram, replicates.score - replicates.gram @ draws)
    return (draws + departures.pooled(remainder, spreads).weights())[..., 0]


def _share_slopes(slopes: Floats, shared: Flags, counts: Floats) -> None:
    """Where a member holds that a column cannot change the best arm, gives all arms one slope.

    Otherwise slopes that multiply would reverse the ranking wherever their line falls below zero.
    """
    average = np.average(slopes, axis=1, weights=counts + 1, keepdims=True)
    np.copyto(slopes, average, where=shared[:, None])
