import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from selector.bandit.contextual.features import Feature
from selector.errors import TooLarge
from selector.experiments.experiment import Exclusion
from selector.limits import MAX_VALUE
from tests.support.shards import NOW, MemoryShard, click, impression

YEAR_S = 365 * 86_400


def shard_with(ages):
    shard = MemoryShard()
    events = [(impression(n, NOW - age), click(n, NOW - age)) for n, age in enumerate(ages)]
    shard.send(*[event for pair in events for event in pair], grace_ms=2000 * YEAR_S)
    return shard


@given(st.lists(st.integers(0, YEAR_S), min_size=1), st.integers(0, YEAR_S))
def test_merging_rows_changes_no_tally(ages, later):
    shard = shard_with(ages)
    rows, experiment, now = shard.rows, shard.experiments[1], NOW + later
    before = rows.tallies(experiment, now).tally
    after = rows.merged(NOW + later // 2, []).tallies(experiment, now).tally
    assert before.impressions.sum() == before.counts[0, 0, 0] == len(ages)
    for name in ("starts_s", "ends_s", "impressions", "counts"):
        assert np.array_equal(getattr(before, name), getattr(after, name))
    np.testing.assert_equal(vars(before.outcomes["click"]), vars(after.outcomes["click"]))


def test_a_year_of_traffic_leaves_an_arm_a_few_hundred_periods_and_a_few_dozen_eras():
    ages = np.unique(np.geomspace(1, YEAR_S, 20_000).astype(int))
    merged = shard_with(ages.tolist()).rows.merged(NOW, [])
    assert 100 < len(merged.periods) < 700 + 365
    assert 10 < len(merged.replicates) < 50


def test_an_excluded_span_stays_exact_however_old_it_grows():
    shard = shard_with(range(20))
    span = Exclusion(start=NOW - 9, end=NOW - 4)
    shard.experiments[1] = experiment = replace(shard.experiments[1], exclusions=(span,))
    shard.send(*[impression(f"b{n}", NOW - n, "b") for n in range(20)])
    rows = shard.rows.merged(NOW + YEAR_S, experiment.cuts)
    assert rows.tallies(experiment, NOW + YEAR_S).tally.impressions[0].sum(0).tolist() == [15, 15]
    undone = replace(experiment, exclusions=())
    assert rows.tallies(undone, NOW + YEAR_S).tally.counts[0, :, 0].tolist() == [20, 20]


def test_no_replicate_keeps_an_excluded_event():
    shard = shard_with([2000, *range(20)])
    span = Exclusion(start=NOW - 9, end=NOW - 4)
    experiment = replace(shard.experiments[1], exclusions=(span,))
    tally = shard.rows.tallies(experiment, NOW).tally
    assert tally.impressions.sum() == 16
    assert (
        tally.counts[0, 0, 0] == 1 + 1 + 3
    )  # Only the coarse buckets that the span does not touch.


def test_sums_are_exact_up_to_the_most_that_an_arm_may_earn_and_refused_past_it():
    shard = MemoryShard(reward="value", features=(Feature(name="x", min=0, max=1),))
    events = [(impression(n, context={"x": 1}), click(n, value=MAX_VALUE)) for n in range(7001)]
    shard.send(*[event for pair in events[1:] for event in pair])
    assert shard.tally.xy[0, 0, 0].tolist() == [7e10, 7e10 * 120]
    shard.send(*events[0])
    with pytest.raises(TooLarge, match="larger unit"):
        shard.rows.tallies(shard.experiments[1], NOW)
