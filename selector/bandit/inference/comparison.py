"""Which arm is best, how surely, and by how much. Posteriors may have leading axes."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import TINY, Flags, Floats, Ints
from selector.bandit.inference.posterior import Z_95, Posterior, normal_scores

# The grid of the integration: these scores of the arms with the highest lower bounds. They give
# pbest to within about 0.002.
_SCORES = np.linspace(-4.5, 4.5, 25)
_CLOSELY_FOLLOWED = 3
_DRAWS = 400  # Stratified, they give the value remaining to within about a tenth of itself.

# The sequential test has most power for lifts of this size. It is valid for any.
_EXPECTED_LIFT = 0.25

# Lifts in online experiments are mostly small and now and then large (Azevedo et al., 2020), so
# their prior is a Cauchy distribution. Half of it lies within this lift.
_USUAL_LIFT = 0.04


@dataclass(frozen=True)
class Standing:
    pbest: Floats  # [..., K]
    best: Floats  # [...] the expected reward of whichever arm is best

    @functools.cached_property
    def leader(self) -> Ints:
        return np.asarray(self.pbest.argmax(axis=-1))


def standing(
    posterior: Posterior, among: Flags | bool = True, scores: Floats = _SCORES
) -> Standing:
    """Integrates over where the best reward lies, on a grid that is fine where the leaders are."""
    among = np.broadcast_to(among, posterior.mean.shape)
    grid = _grid(posterior, among, scores)
    below = np.where(among[..., None], posterior.below(grid) + TINY, 1)
    best_in_cell = np.diff(below.prod(axis=-2), axis=-1) + TINY
    best_in_cell /= best_in_cell.sum(axis=-1, keepdims=True)
    # Given that the best lies in a cell, it is an arm in proportion to that arm's reverse hazard.
    hazards = (below[..., 1:] - below[..., :-1]) / (below[..., 1:] + below[..., :-1])
    # Between points that nearly coincide, rounding can give hazards of both signs that cancel.
    np.maximum(hazards, among[..., None] * TINY, out=hazards)
    pbest = hazards @ (best_in_cell / (hazards.sum(axis=-2) + TINY**2))[..., None]
    best = np.vecdot(best_in_cell, grid[..., 1:] + grid[..., :-1]) / 2
    highest = np.where(among, posterior.mean, -np.inf).max(axis=-1)
    return Standing(pbest[..., 0].clip(0, 1), np.maximum(best, highest))


def _grid(posterior: Posterior, among: Flags, scores: Floats) -> Floats:
    """Points around the arms with the highest lower bounds, and on up to the highest upper one."""
    points = posterior.at(scores)
    points = np.where(among[..., None], points, points.min(axis=(-1, -2), keepdims=True))
    top = np.argsort(points[..., 0], axis=-1)[..., -_CLOSELY_FOLLOWED:]
    near = np.take_along_axis(points, top[..., None], axis=-2).reshape(*top.shape[:-1], -1)
    low, high = (points[..., end].max(axis=-1, keepdims=True) for end in (0, -1))
    across = low + (high - low) * np.linspace(0, 1, len(scores)) ** 2
    return np.sort(np.concatenate([near, across], axis=-1), axis=-1)


def value_remaining(
    posterior: Posterior, leader: Ints, among: Flags | bool = True, count: int = _DRAWS
) -> Floats:
    """The 95th percentile of how far the best arm is above the leader, relative to the leader."""
    draws = posterior.at(_draws(posterior.mean.shape[-1], count))
    own = np.take_along_axis(draws, leader[..., None, None], axis=-2)[..., 0, :]
    best = draws.max(axis=-2, where=np.asarray(among)[..., None], initial=-np.inf)
    rank = int(0.95 * count)
    return np.partition(relative_gap(best, own), rank, axis=-1)[..., rank]


@functools.lru_cache(maxsize=16)
def _draws(arms: int, count: int) -> Floats:
    """A Latin hypercube, seeded so that the same counts always give the same report."""
    return np.random.default_rng(0).permuted(np.tile(normal_scores(count), (arms, 1)), axis=1)


def clearly_above(upper: Posterior, lower: Posterior, error: Floats | float) -> Flags:
    """A one-sided test that stays valid however often it is read.

    It is the normal-mixture sequential probability ratio test (Robbins, 1970).
    """
    variance = _variance_if_equal(upper, lower)
    return np.asarray(upper.mean - lower.mean >= _margin(upper, lower, variance, error))


def _variance_if_equal(first: Posterior, second: Posterior) -> Floats:
    """Of the difference. An arm with few events looks steadier than it would at the other's rate.

    So each variance is taken half-way to the common mean, as a variance-stabilising scale would.
    """
    plain = first.sd**2 + second.sd**2 + TINY
    slopes = second.skew * second.sd**3 - first.skew * first.sd**3
    return np.asarray(
        np.maximum(plain + slopes * (first.mean - second.mean) / plain / 4, plain / 2)
    )


def _margin(first: Posterior, second: Posterior, variance: Floats, error: Floats | float) -> Floats:
    """Half the width of the confidence sequence of the difference."""
    mixture = (_EXPECTED_LIFT * (np.abs(first.mean) + np.abs(second.mean)) / 2) ** 2 + TINY
    needed = np.log1p(mixture / variance) - 2 * np.log(2 * error)
    return np.asarray(np.sqrt(needed * variance * (1 + variance / mixture)))


def clearly_beaten(posterior: Posterior, leader: Ints, among: Flags, error: float = 0.05) -> Flags:
    """[..., K]: which arms the leader is clearly above. Any of them could have come to lead."""
    share = error / np.maximum(among.sum(axis=-1, keepdims=True), 2)
    return among & clearly_above(posterior.of(leader), posterior, share)


def relative_lift(arm: Posterior, over: Posterior, score: Floats | float = Z_95) -> Floats:
    """[..., 3]: how far one arm is above another, relative to it, and the ends of an interval.

    This is the delta method: on the log of the ratio, or for signed values on the difference.
    """
    signs = np.array([0, -1, 1])
    gap, log_ratio, log_sd = _log_ratio(arm, over)
    plain = gap[..., None] + (score * log_sd)[..., None] * signs
    logs = log_ratio[..., None] + (score * log_sd)[..., None] * signs
    return np.asarray(
        np.where(_is_signed(arm, over)[..., None], plain, np.expm1(np.minimum(logs, 50)))
    )


def selected_lift(arm: Posterior, over: Posterior, error: float = 0.05) -> Floats:
    """The same for an arm that was picked for being ahead, which overstates its lift.

    The estimate is the posterior mean under the prior of lifts. The interval is the confidence
    sequence, which holds whenever the experiment stops.
    """
    gap, log_ratio, log_sd = _log_ratio(arm, over)
    signed, variance = _is_signed(arm, over), arm.sd**2 + over.sd**2 + TINY
    seen = np.where(signed, gap, log_ratio)
    scores = np.linspace(-6, 6, 2001)
    lifts = seen[..., None] + log_sd[..., None] * scores
    density = np.exp(-(scores**2) / 2) / (1 + (lifts / _USUAL_LIFT) ** 2)
    mean = np.average(lifts, axis=-1, weights=density)
    found = relative_lift(arm, over, _margin(arm, over, variance, error / 2) / np.sqrt(variance))
    found[..., 0] = np.where(signed, mean, np.expm1(np.minimum(mean, 50)))
    return found


def _log_ratio(arm: Posterior, over: Posterior) -> tuple[Floats, Floats, Floats]:
    """The relative gap, the log of the ratio, and the spread of whichever of them applies."""
    means = np.maximum(arm.mean, TINY), np.maximum(over.mean, TINY)
    plain_sd = np.hypot(arm.sd, over.sd) / _base(arm.mean, over.mean)
    log_sd = np.hypot(arm.sd / means[0], over.sd / means[1])
    spread = np.where(_is_signed(arm, over), plain_sd, log_sd)
    return relative_gap(arm.mean, over.mean), np.log(means[0] / means[1]), spread


def _is_signed(arm: Posterior, over: Posterior) -> Flags:
    return np.asarray((arm.skew == 0) & (over.skew == 0))


def relative_gap(rates: Floats, base: Floats) -> Floats:
    return np.divide(rates - base, _base(rates, base))


def _base(rates: Floats, base: Floats) -> Floats:
    """Keeps a ratio to next to nothing finite."""
    return np.maximum(np.abs(base), 1e-3 * np.abs(rates) + TINY)


def of_arm[T: np.generic](values: NDArray[T], arms: Ints) -> NDArray[T]:
    return np.take_along_axis(values, arms[..., None], axis=-1)[..., 0]


def but_for(among: Flags, arms: Ints) -> Flags:
    return np.asarray(among & (np.arange(among.shape[-1]) != arms[..., None]))
