"""Fitting the ensemble: each member is a regression on one bootstrap replicate.

A member shrinks towards its own fixed draw from the prior, and not towards the prior's mean, so
that members disagree where there are no data (randomized priors: Osband et al., 2018).
"""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.contextual.features import STEPS, Feature
from selector.bandit.contextual.pooling import Sums
from selector.bandit.contextual.random_effects import (
    RandomEffects,
    draw_spreads,
    fit_random_effects,
)
from selector.bandit.counts.moments import unfold
from selector.bandit.rules import Rules

_PRIOR_NOISE = 0.5
"""Each arm has D draws and the largest sum is served, so whole ones explore too much. By trial."""

_LOOSE_SPREAD = 0.8  # The second largest of `SPREADS`: it lets the arms differ freely.
_WIDEST_INTERCEPT_SD = 10  # A vaguer prior would only make the solve ill-conditioned.


def fit(
    triangles: Floats, xy: Floats, ctr: float, features: Sequence[Feature], rules: Rules
) -> Floats:
    """[members, K, D]: one member for each replicate, in the units of the encoded context.

    The sums are one experiment's `Tally.xx` and `Tally.xy`. `ctr` is its events per impression.
    """
    xx, xy = unfold(triangles.swapaxes(0, 1)), xy.swapaxes(0, 1)[..., None]
    owners = np.repeat(np.arange(len(features)), [feature.width for feature in features])
    basis = _basis(xx[0].sum(axis=0), np.array([not f.categories for f in features])[owners])
    mean, unit = _scale(ctr, xx[..., 0, 0], xy[..., 0, 0], rules)
    sums = Sums(basis @ xx @ basis.T, basis @ (xy - mean * xx[..., :1]) / unit).times(ctr)
    sums = sums.times(_precision_gain(sums.bounded(), owners, ctr)).bounded()

    intercept_sd = min(rules.prior.clicks**-0.5, _WIDEST_INTERCEPT_SD)
    effects = fit_random_effects(sums[:1], owners, intercept_sd, mean / unit)
    rng = np.random.default_rng(0)  # A member keeps its draws from one fit to the next.
    spreads = draw_spreads(sums[:1], effects, len(xx) - 1, rng)
    # Doubled, weights of 0 and 1 have the mean and the variance of the data's own.
    weights = _members(sums[1:].times(2), effects, spreads, rng)
    _share_slopes(weights[..., 1:], spreads[:, owners] == 0, xx[0, :, 0, 0])

    centre = weights.mean(axis=0)
    models: Floats = (centre + (weights - centre) * rules.exploration) @ basis * unit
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


def _scale(ctr: float, counts: Floats, sums: Floats, rules: Rules) -> tuple[float, float]:
    """The prior's mean and standard deviation, which is that of one click's data."""
    count = max(counts[0].sum(), 1)
    mean = sums[0].sum() / count
    variance = _sum_of_squares(sums - mean * counts) / count
    if variance <= (1e-9 * mean) ** 2:  # All rewards so far are equal, as before the first click.
        variance = ctr
    return rules.prior.rate or mean, np.sqrt(variance * ctr)


def _precision_gain(sums: Sums, owners: Ints, ctr: float) -> float:
    """The rewards' variance over what a loose fit leaves of it. For clicks that is about one."""
    adding = RandomEffects(owners, np.eye(1 + len(owners))[0])
    loose = adding.pooled(sums[:1], np.full((1, owners[-1] + 1), _LOOSE_SPREAD)).weights()
    residuals = (sums.score - sums.gram @ loose)[..., 0, 0]
    # An unexplained impression for each arm, since a fit to few data explains them too well.
    padding = ctr * residuals.shape[1]
    total = sums.gram[0, :, 0, 0].sum() + padding
    return float(total / (_sum_of_squares(residuals) + padding)) if sums.score.any() else 1.0


def _sum_of_squares(totals: Floats) -> float:
    """Of the terms behind [1 + R, K] totals. None is stored, but the replicates' scatter is one."""
    return float(((2 * totals[1:] - totals[0]) ** 2).mean(axis=0).sum())


def _members(
    replicates: Sums, effects: RandomEffects, spreads: Floats, rng: np.random.Generator
) -> Floats:
    members, arms, size, _ = replicates.score.shape
    # Arms come first, so that adding one leaves the others' draws as they were.
    normals = rng.standard_normal((arms, members, size, 1)).swapaxes(0, 1)
    draws = effects.roots(spreads)[:, None] @ normals * _PRIOR_NOISE
    remainder = Sums(replicates.gram, replicates.score - replicates.gram @ draws)
    return np.asarray((draws + effects.pooled(remainder, spreads).weights())[..., 0])


def _share_slopes(slopes: Floats, shared: Flags, counts: Floats) -> None:
    """Where a member holds that a column cannot change the best arm, gives all arms one slope.

    Otherwise slopes that multiply would reverse the ranking wherever their line falls below zero.
    """
    average = np.average(slopes, axis=1, weights=counts + 1, keepdims=True)
    np.copyto(slopes, average, where=shared[:, None])
