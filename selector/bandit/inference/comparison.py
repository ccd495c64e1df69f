"""Which arm is best, how surely, and by how much. Posteriors may have leading axes."""

import functools
from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.inference.posterior import Posterior, normal_scores
from selector.bandit.inference.time_effects import TINY

_SCORES = np.linspace(-4.5, 4.5, 25)
_CLOSELY_FOLLOWED = 4
_DRAWS = 1000
_EXPECTED_LIFT = 0.25


@dataclass(frozen=True)
class Standing:
    pbest: Floats  # [..., K]
    best: Floats  # [...] the expected reward of whichever arm is best

    @property
    def leader(self) -> Ints:
        return np.asarray(self.pbest.argmax(axis=-1))


def standing(posterior: Posterior) -> Standing:
    """Integrates over where the best reward lies, on a grid that is fine where the leaders are."""
    grid = _grid(*posterior.normal)
    below = posterior.below(grid) + TINY
    best_in_cell = np.diff(below.prod(axis=-2), axis=-1)
    best_in_cell /= best_in_cell.sum(axis=-1, keepdims=True)
    # Given that the best lies in a cell, it is an arm in proportion to that arm's reverse hazard.
    hazards = (below[..., 1:] - below[..., :-1]) / (below[..., 1:] + below[..., :-1])
    pbest = hazards @ (best_in_cell / (hazards.sum(axis=-2) + TINY))[..., None]
    best = np.vecdot(best_in_cell, posterior.from_normal((grid[..., 1:] + grid[..., :-1]) / 2))
    return Standing(pbest[..., 0].clip(0, 1), np.maximum(best, posterior.mean.max(axis=-1)))


def _grid(centre: Floats, spread: Floats) -> Floats:
    """Points around the arms with the highest lower bounds, and on up to the highest upper one."""
    lows = centre + _SCORES[0] * spread
    top = np.argsort(lows, axis=-1)[..., -_CLOSELY_FOLLOWED:]
    near = _at(centre, top)[..., None] + _at(spread, top)[..., None] * _SCORES
    low, high = lows.max(axis=-1, keepdims=True), (centre + _SCORES[-1] * spread).max(axis=-1)
    across = low + (high[..., None] - low) * np.linspace(0, 1, 2 * len(_SCORES))
    return np.sort(np.concatenate([near.reshape(*low.shape[:-1], -1), across], axis=-1), axis=-1)


def value_remaining(posterior: Posterior, leader: Ints) -> Floats:
    """The 95th percentile of how far the best arm is above the leader, relative to the leader."""
    draws = posterior.points(_draws(posterior.mean.shape[-1]))
    own = np.take_along_axis(draws, leader[..., None, None], axis=-2)[..., 0, :]
    own, best = posterior.from_normal(own), posterior.from_normal(draws.max(axis=-2))
    rank = int(0.95 * _DRAWS)
    return np.partition(_relative_gap(best, own), rank, axis=-1)[..., rank]


@functools.lru_cache(maxsize=16)
def _draws(arms: int) -> Floats:
    """Seeded, so that the same counts always give the same report."""
    return np.random.default_rng(0).permuted(np.tile(normal_scores(_DRAWS), (arms, 1)), axis=1)


def clearly_beaten(posterior: Posterior, leader: Ints, error: float = 0.05) -> Flags:
    """[..., K]: which arms the leader beats by a test that may be watched all the time.

    This is the normal-mixture sequential probability ratio test (Robbins, 1970). It is two-sided,
    and any of K arms could have come to lead, so the likelihood ratio must pass K / (2 × error).
    """
    centre, spread = posterior.normal
    lead, lead_spread = (_at(part, leader[..., None]) for part in (centre, spread))
    variance = lead_spread**2 + spread**2 + TINY
    # On the arcsine scale a lift is half as large, relative to the centre.
    scale = 1.0 if posterior.size is None else 0.5
    mixture = (_EXPECTED_LIFT * scale * (np.abs(lead) + np.abs(centre)) / 2) ** 2
    gain = mixture / (variance + mixture)
    log_ratio = ((lead - centre) ** 2 / variance * gain - np.log1p(mixture / variance)) / 2
    return np.asarray((lead > centre) & (log_ratio >= np.log(centre.shape[-1] / (2 * error))))


def lift_established(posterior: Posterior, leader: Ints, over: int | None = None) -> Flags:
    """Whether the leader clearly beats that arm, or else every other arm."""
    beaten = clearly_beaten(posterior, leader)
    if over is not None:
        return beaten[..., over]
    return np.asarray(beaten.sum(axis=-1) == max(beaten.shape[-1] - 1, 1))


def relative_lift(posterior: Posterior, arm: int, over: int) -> tuple[float, tuple[float, float]]:
    """How far one arm is above another, relative to it, and the central 95%."""
    ours, theirs = posterior.pick([arm, over]).at(_draws(2))
    lifts = np.sort(_relative_gap(ours, theirs))
    low, high = lifts[[int(0.025 * _DRAWS), int(0.975 * _DRAWS)]].tolist()
    return float(_relative_gap(posterior.mean[arm], posterior.mean[over])), (low, high)


def lead_of(posterior: Posterior, leader: Ints) -> Floats:
    """How far the leader's mean is above the highest of the others, relative to that."""
    mean = posterior.mean
    others = np.where(np.arange(mean.shape[-1]) == leader[..., None], mean.min(), mean)
    return _relative_gap(of_leader(mean, leader), others.max(axis=-1))


def _relative_gap(rates: Floats, base: Floats) -> Floats:
    return np.divide(rates - base, np.maximum(np.abs(base), 1e-3 * np.abs(rates) + TINY))


def of_leader(values: Floats, leader: Ints) -> Floats:
    return _at(values, leader[..., None])[..., 0]


def _at(values: Floats, arms: Ints) -> Floats:
    return values[arms] if values.ndim == 1 else np.take_along_axis(values, arms, axis=-1)
