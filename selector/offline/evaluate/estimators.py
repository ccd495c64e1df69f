"""Inverse propensity scoring: what another policy would have earned on logged impressions."""

import numpy as np
from msgspec import Struct
from scipy.special import gammaincinv

from selector.bandit.arrays import Floats, Ints
from selector.bandit.inference.posterior import Z_95


class ValueEstimate(Struct):
    """Reward per impression, and its 95% interval."""

    value: float
    interval: tuple[float, float]


def ips(weights: Floats, rewards: Floats, units: Ints | None = None) -> ValueEstimate:
    earned = weights * rewards
    return _estimate(earned.mean(), earned - earned.mean(), len(earned), weights, rewards, units)


def snips(weights: Floats, rewards: Floats, units: Ints | None = None) -> ValueEstimate:
    """Self-normalised: divides by the weights' sum, not by what that sum is on average."""
    total = weights.sum()
    value = weights @ rewards / total
    return _estimate(value, weights * (rewards - value), total, weights, rewards, units)


def effective_size(weights: Floats) -> float:
    """How many impressions served by the policy itself would say as much."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _estimate(
    value: float,
    residuals: Floats,
    total: float,
    weights: Floats,
    rewards: Floats,
    units: Ints | None,
) -> ValueEstimate:
    """A gamma interval, after Fay and Feuer: a normal one is too low when clicks are few.

    The upper end allows for one more click, of the weight that the policy's clicks have on average.
    """
    if units is not None:
        residuals = np.bincount(units, residuals).astype(np.float64)
    variance = float(residuals @ residuals / total**2)
    if rewards.min() < 0:
        margin = Z_95 * np.sqrt(variance)
        return ValueEstimate(float(value), (float(value - margin), float(value + margin)))
    reward = rewards[rewards > 0].mean() if rewards.any() else 1.0
    one_more = reward * weights.sum() / effective_size(weights) / total
    low = _gamma_quantile(value, variance, 0.025)
    high = _gamma_quantile(value + one_more, variance + one_more**2, 0.975)
    return ValueEstimate(float(value), (low, high))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if not (mean and variance):
        return float(mean)
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)
