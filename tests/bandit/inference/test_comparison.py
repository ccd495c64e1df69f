import numpy as np
import pytest
from scipy import stats

from selector.bandit.inference.comparison import (
    clearly_beaten,
    relative_lift,
    standing,
    value_remaining,
)
from selector.bandit.inference.posterior import Posterior


def beta(clicks, impressions):
    clicks, impressions = np.broadcast_arrays(np.array(clicks, float), np.array(impressions, float))
    return Posterior.beta(clicks + 1, impressions + 2)


def draws(posterior, count=200_000):
    size = posterior.mean * (1 - posterior.mean) / posterior.sd**2 - 1
    alpha = posterior.mean * size
    return np.random.default_rng(0).beta(alpha, size - alpha, (count, len(size)))


def test_three_arms_give_the_values_of_exact_integration():
    posterior = beta([40, 56, 32], 800)
    assert standing(posterior).pbest == pytest.approx([0.0461, 0.9507, 0.0032], abs=0.002)
    assert posterior.interval()[1] == pytest.approx([0.0543, 0.0898], abs=1e-4)
    assert relative_lift(posterior.pick([1]), posterior.pick([0]))[0, 0] == pytest.approx(
        0.39, abs=0.001
    )
    pair = posterior.pick([0, 1])
    assert standing(pair).best - pair.mean == pytest.approx([0.02018, 0.00023], abs=3e-5)


@pytest.mark.parametrize(
    ("clicks", "impressions"),
    [
        ([100_000, 8, 100_300], [10**7, 1000, 10**7]),
        ([990, 995, 500], 1000),
        ([3, 5, 9], 1000),
        (range(80, 120), 10_000),
    ],
)
def test_pbest_and_value_remaining_agree_with_posterior_draws(clicks, impressions):
    posterior = beta(list(clicks), impressions)
    sample, ranks = draws(posterior, 50_000), standing(posterior)
    wins = np.bincount(sample.argmax(axis=1), minlength=len(clicks)) / len(sample)
    assert ranks.pbest == pytest.approx(wins, abs=0.01)
    expected = np.quantile(sample.max(axis=1) / sample[:, ranks.leader] - 1, 0.95)
    assert value_remaining(posterior, ranks.leader) == pytest.approx(expected, rel=0.2, abs=0.001)


@pytest.mark.parametrize("clicks", [0, 3, 12, 40])
def test_an_arm_with_few_clicks_keeps_its_upper_tail(clicks):
    line = stats.beta.isf(0.02, clicks + 1, 5001 - clicks)
    pbest = standing(beta([clicks, line * 1e9], [5000, 1e9])).pbest
    assert 0.0195 < pbest[0] < 0.025


def lift_established(posterior, leader):
    return clearly_beaten(posterior, leader, np.ones(2, bool)).any(axis=-1)


def watch(rates, runs=400):
    """Posteriors of [looks, runs], with a look after every 2,000 impressions of each arm."""
    clicks = np.random.default_rng(0).binomial(2000, rates, (300, runs, len(rates))).cumsum(axis=0)
    return beta(clicks, 2000 * np.arange(1, 301)[:, None, None])


def test_watching_identical_arms_fools_a_plain_test_but_seldom_establishes_a_lift():
    posterior = watch([0.005, 0.005])
    score = np.abs(np.diff(posterior.mean))[..., 0] / np.hypot(*np.moveaxis(posterior.sd, -1, 0))
    assert (score > stats.norm.ppf(0.975)).any(axis=0).mean() > 0.3
    assert lift_established(posterior, posterior.mean.argmax(axis=-1)).any(axis=0).mean() < 0.05


def test_a_real_lift_is_established():
    last = watch([0.005, 0.006]).pick(-1)
    assert lift_established(last, np.ones(400, int)).mean() > 0.99
    assert not lift_established(last, np.zeros(400, int)).any()
