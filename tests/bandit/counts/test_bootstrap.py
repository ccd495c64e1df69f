import numpy as np
import pytest

from selector.bandit.counts.bootstrap import mix, weighted_sums, weights
from selector.bandit.counts.periods import PERIODS


def replicates(seeds, clicked):
    """[1 + R, 2]: counts and sums."""
    moments = np.column_stack([np.ones_like(clicked), clicked]).astype(np.int64)
    return weighted_sums(weights(seeds, 100), moments, np.array([0]))[0]


def events(count, seed, rate=0.02):
    rng = np.random.default_rng(seed)
    return mix(np.arange(count, dtype=np.uint64) + np.uint64(seed << 32)), rng.random(count) < rate


def spread_over_standard_error(seeds, clicked):
    counts, sums = replicates(seeds, clicked)[1:].T
    rate = clicked.mean()
    return (sums / counts).std() / np.sqrt(rate * (1 - rate) / len(clicked))


def test_the_spread_of_the_replicates_is_the_binomial_standard_error():
    ratios = [spread_over_standard_error(*events(10_000, seed)) for seed in range(30)]
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


def test_a_visitor_seen_nine_times_triples_the_spread():
    samples = ([np.repeat(part, 9) for part in events(2000, seed)] for seed in range(10))
    ratios = [spread_over_standard_error(*sample) for sample in samples]
    assert np.mean(ratios) == pytest.approx(3, rel=0.08)


@pytest.mark.parametrize("batches", [1, 7, 500])
def test_any_order_and_batching_gives_identical_replicates(batches):
    seeds, clicked = events(5000, 1)
    parts = np.array_split(np.random.default_rng(batches).permutation(5000), batches)
    total = sum(replicates(seeds[part], clicked[part]) for part in parts)
    assert np.array_equal(total, replicates(seeds, clicked))


def test_a_year_of_traffic_fits_in_a_few_hundred_periods_and_one_for_each_day():
    now = 1_800_000_000
    ages = np.unique(np.geomspace(1, 365 * 86_400, 100_000).astype(np.int64))
    assert len(np.unique(PERIODS.bounds(now - ages, now)[0])) < 400 + 365
