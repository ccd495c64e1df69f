import numpy as np
import pytest
from pytest import approx

from selector.offline.evaluate import estimators
from selector.offline.evaluate.estimators import Sums, ValueEstimate

RATES, SERVED = np.array([0.005, 0.007, 0.009, 0.011]), np.array([0.05, 0.05, 0.2, 0.7])
GROUPS = 1024


@pytest.fixture(autouse=True)
def fewer_groups(monkeypatch):
    """For speed. Fewer only make the variances noisier."""
    monkeypatch.setattr(estimators, "GROUPS", GROUPS)


def summed(weights, rewards, units=None):
    sums = Sums()
    sums.add(weights, rewards, np.arange(len(weights)) % GROUPS if units is None else units)
    return sums


def ips(*log):
    return summed(*log).ips()


def snips(*log):
    return summed(*log).snips()


def normal(weights, rewards):
    earned = weights * rewards
    margin = 1.96 * earned.std() / np.sqrt(len(earned))
    return ValueEstimate(earned.mean(), (earned.mean() - margin, earned.mean() + margin))


def coverage(estimator, simulate, runs=500):
    random = np.random.default_rng(11)
    outcomes = (simulate(random) for _ in range(runs))
    intervals = [(estimator(*log).interval, truth) for log, truth in outcomes]
    return np.mean([low <= truth <= high for (low, high), truth in intervals])


def banner(random, rates=RATES, size=10_000):
    arms = np.searchsorted(SERVED.cumsum(), random.random(size))
    return (0.25 / SERVED[arms], (random.random(size) < rates[arms]) * 1.0), rates.mean()


def frequent(random):
    return banner(random, RATES * 50, 2000)


def valued(random):
    (weights, clicks), truth = banner(random, RATES * 10, 4000)
    return (weights, clicks * random.exponential(3, len(clicks))), 3 * truth


def signed(random):
    return (random.choice([0.5, 1.5], 1000), random.normal(0.1, 1, 1000)), 0.1


def returning(random):
    units = random.integers(200, size=4000)
    clicks = (random.random(4000) < random.beta(0.5, 4.5, 200)[units]) * 1.0
    return (random.choice([0.5, 1.5], 4000), clicks, units), 0.1


def sales(size, refunded=0.0):
    """Log-normal with σ = 2, on 1% of the impressions."""

    def simulate(random):
        rewards, sold = np.zeros(size), random.choice(size, random.binomial(size, 0.01), False)
        signs = np.where(random.random(len(sold)) < refunded, -1, 1)
        rewards[sold] = signs * random.lognormal(0, 2, len(sold))
        return (np.ones(size), rewards), 0.01 * np.e**2 * (1 - 2 * refunded)

    return simulate


@pytest.mark.parametrize("estimator", [ips, snips])
@pytest.mark.parametrize("simulate", [banner, frequent, valued, signed, returning])
def test_intervals_cover_the_truth_at_their_stated_rate(estimator, simulate):
    assert 0.93 <= coverage(estimator, simulate) <= 0.99


@pytest.mark.parametrize(("size", "refunded"), [(1000, 0), (5000, 0), (5000, 0.1), (40_000, 0)])
def test_intervals_cover_heavy_tailed_revenue_and_normal_ones_do_not(size, refunded):
    assert coverage(ips, sales(size, refunded), 300) >= 0.9 > coverage(normal, sales(size), 300)


def test_the_coverage_test_rejects_wrong_estimators():
    assert coverage(lambda weights, clicks: ips(weights**0, clicks), frequent, 100) < 0.8
    assert coverage(lambda weights, clicks, _: ips(weights, clicks), returning, 100) < 0.8


def test_a_log_with_no_click_still_has_an_upper_bound():
    assert ips(np.ones(1000), np.zeros(1000)).interval == approx((0, -np.log(0.025) / 1000))


def test_batches_add_up_to_the_whole():
    (weights, rewards), _ = valued(np.random.default_rng(0))
    sums, groups = Sums(), np.arange(4000) % GROUPS
    for rows in np.split(np.arange(4000), [10, 3000]):
        sums.add(weights[rows], rewards[rows], groups[rows])
    assert sums.snips().interval == approx(snips(weights, rewards).interval)
