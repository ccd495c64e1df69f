import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from selector.bandit.contextual.features import Feature
from selector.bandit.rules import Outcome
from selector.errors import TooLarge
from selector.experiments.experiment import Exclusion
from selector.limits import MAX_VALUE
from selector.store.aggregates import AggregateRows, by_day, tallies
from selector.store.counts.rows import ROW
from selector.store.counts.spans import MAX_STRATA
from tests.support.shards import GRACE_S, NOW, WINDOW_S, MemoryShard, click, impression, outcome

DAY_S = 86_400
YEAR_S = 365 * DAY_S


def send_history(shard, events):
    """As a backlog, which no watermark has passed."""
    shard.send(*events, at=NOW + YEAR_S, grace_ms=3000 * YEAR_S)


def clicked(name, times, arm="a"):
    return [
        e
        for n, t in enumerate(times)
        for e in (impression(f"{name}{n}", t, arm), click(f"{name}{n}", t))
    ]


def shard_with(ages):
    shard = MemoryShard()
    send_history(shard, clicked("", [NOW - age for age in ages]))
    return shard


def exclude(shard, *spans):
    exclusions = tuple(Exclusion(start=start, end=end) for start, end in spans)
    shard.experiments[1] = replace(shard.experiments[1], exclusions=exclusions)


def fields(tally):
    outcomes = {
        name: vars(counts) | {"pairs": counts.pairs and vars(counts.pairs)}
        for name, counts in tally.outcomes.items()
    }
    return vars(tally) | {"outcomes": outcomes}


@given(st.lists(st.integers(0, YEAR_S) | st.integers(0, 40), min_size=1), st.integers(1, 20))
def test_merging_rows_changes_no_tally(ages, copies):
    shard = shard_with(ages * copies)
    before = shard.tally
    shard.merge()
    assert before.impressions.sum() == before.counts[0, 0, 0] == len(ages) * copies
    np.testing.assert_equal(fields(shard.tally), fields(before))


def test_single_events_and_their_sums_give_the_same_replicates():
    at_once, one_by_one = MemoryShard(reward="value"), MemoryShard(reward="value")
    pairs = [(impression(n), click(n, value=n - 9.5)) for n in range(40)]
    at_once.send(*[event for pair in pairs for event in pair])
    for pair in pairs:
        one_by_one.send(*pair)
    assert not one_by_one.rows.shards[0].replicates and at_once.rows.shards[0].replicates
    np.testing.assert_equal(fields(one_by_one.tally), fields(at_once.tally))
    one_by_one.merge()
    assert one_by_one.rows.size == at_once.rows.size


def test_a_small_experiment_takes_one_short_row_an_event():
    shard = shard_with(range(0, YEAR_S, YEAR_S // 20))
    shard.merge()
    assert shard.rows.size == 40 * ROW.itemsize


def test_a_year_of_traffic_leaves_an_arm_some_hundred_periods_and_under_150_kilobytes():
    shard = shard_with(np.geomspace(1, YEAR_S, 20_000).astype(int).tolist())
    shard.merge()
    assert 365 < shard.tally.starts_s.shape[1] < 700 + 365
    assert shard.rows.size < 150_000


def test_an_excluded_span_stays_exact_however_old_it_grows():
    shard = shard_with(range(20))
    exclude(shard, (NOW - 9, NOW - 4))
    send_history(shard, clicked("b", [*range(NOW - 19, NOW + 1), NOW + YEAR_S], "b"))
    shard.merge()
    assert shard.totals == ([15, 16], [15, 16])
    exclude(shard)
    assert shard.tally.counts[0, :, 0].tolist() == [20, 21]


def test_replicates_lose_only_the_buckets_that_an_exclusion_met_and_no_more_as_they_age():
    shard = shard_with(range(0, DAY_S, 20))
    shard.merge()
    exclude(shard, (NOW - 3000, NOW - 2700))
    shown, covered = shard.tally.impressions.sum(), shard.tally.counts[0, 0, 0]
    assert 0.95 * DAY_S / 20 < covered < shown < DAY_S / 20
    for day in (1, 3, 7):
        send_history(shard, clicked(f"day{day}-", [NOW + day * DAY_S] * 20, "b"))
        shard.merge()
        assert shard.tally.counts[0, 0, 0] == shard.tally.outcomes["click"].sums[0, 0, 0] == covered


def test_a_change_of_split_that_no_one_shard_can_see_stays_a_boundary():
    shards, change = [MemoryShard() for _ in range(4)], NOW + 37
    for number, shard in enumerate(shards):
        arms = {
            t: "a" * 7 + "b" * 13 if t < change else "a" * 10 + "b" * 10
            for t in range(change - 9, change + 9)
        }
        send_history(
            shard, [impression(f"{t}-{n}", t, arm) for t in arms for n, arm in enumerate(arms[t])]
        )
        send_history(shard, [impression(f"new{number}", NOW + DAY_S)])
    assert change not in shards[0].tally.starts_s
    for shard in shards:
        shard.merge(*(other for other in shards if other is not shard))
    together = AggregateRows([shard.rows.shards[0] for shard in shards])
    assert change in together.tallies(shards[0].experiments[1]).tally.starts_s


def test_the_busiest_strata_are_compared_and_the_rest_only_counted():
    shard = MemoryShard()
    shard.send(*[impression(f"top{n}", arm="ab"[n % 2], stratum="top") for n in range(10)])
    shard.send(*[impression(n, stratum=n) for n in range(200)], click("top1"))
    for _ in range(2):
        tally = shard.tally
        assert tally.impressions.sum() == 210
        assert tally.compared[0, 0].tolist() == [[5, 5], *[[1, 0]] * (MAX_STRATA - 1)]
        assert tally.outcomes["click"].compared[0, 0, 0].tolist() == [0, 1]
        shard.merge()


def test_a_batch_holds_what_each_experiment_would_alone():
    shards = [MemoryShard("abc", outcomes=(Outcome(name="hide"),)) for _ in range(3)]
    send_history(shards[0], clicked("", range(NOW - 5000, NOW, 7), "b"))
    shards[2].send(
        impression(1, stratum="x"),
        impression(2, arm="c", rival="a", rival_weight=0.5),
        click(2),
        outcome(1, "hide"),
    )
    batch = tallies([s.experiments[1] for s in shards], [s.rows for s in shards]).tally
    for member, alone in enumerate(shard.tally for shard in shards):
        periods = alone.starts_s.shape[1]
        assert np.array_equal(batch.impressions[member, :periods], alone.impressions[0])
        assert np.array_equal(batch.starts_s[member, :periods], alone.starts_s[0])
        assert (batch.starts_s[member, periods:] == alone.ends_s[0, -1]).all()
        assert batch.compared[member].sum() == alone.compared.sum()
        assert np.array_equal(batch.counts[member], alone.counts[0])
        for name, counts in alone.outcomes.items():
            assert np.array_equal(batch.outcomes[name].sums[member], counts.sums[0])
    pairs = batch.outcomes["click"].pairs
    assert [column.tolist() for column in vars(pairs).values()] == [
        [2],
        [0],
        [NOW + 1],
        [2],
        [0],
        [0.5],
        [0.25],
    ]


def test_counts_by_day_end_at_midnight_however_old_they_are():
    midnight, shard = NOW // DAY_S * DAY_S, MemoryShard()
    send_history(shard, clicked("", [*range(midnight - 30, midnight + 50), NOW + YEAR_S]))
    shard.merge()
    days = by_day(shard.experiments[1], shard.rows)
    assert (days.starts_s[0] // DAY_S - NOW // DAY_S).tolist() == [-1, 0, 365]
    assert days.outcomes["click"].events[0, :, 0].tolist() == [30, 50, 1]
    assert shard.rows.last_shown(shard.experiments[1]) == [NOW + YEAR_S + 1, 0]


@pytest.mark.parametrize(
    "lose",
    [
        lambda n: impression(f"late{n}", NOW - WINDOW_S - GRACE_S - 1),
        lambda n: click(n, NOW + WINDOW_S + 1),
        lambda n: click(f"orphan{n}"),
    ],
    ids=["late impressions", "late clicks", "orphans"],
)
def test_lost_events_are_a_share_of_their_kind_until_their_time_is_excluded(lose):
    shard = MemoryShard()
    shard.send(*clicked("c", [NOW] * 90), *[impression(n) for n in range(30)])
    shard.send(*map(lose, range(30)), sent_ms=(NOW + 50) * 1000)
    shard.send(at=NOW + 10 * WINDOW_S)
    shard.reload()
    assert (shard.tally.lost[0], shard.tally.lost_share[0]) in [(30, 0.25), (30, 0.2)]
    exclude(shard, (NOW, NOW + 60))
    assert shard.tally.lost[0] == 0


def test_orphans_from_before_an_experiment_began_are_not_its_loss():
    shard = MemoryShard()
    shard.send(*[click(n) for n in range(30)])
    shard.send(*clicked("c", [NOW + DAY_S] * 5), at=NOW + DAY_S)
    assert (shard.dispositions["orphan"], shard.tally.lost[0]) == (30, 0)


def test_sums_are_exact_up_to_the_most_that_an_arm_may_earn_and_refused_past_it():
    shard = MemoryShard(reward="value", features=(Feature(name="x", min=0, max=1),))
    events = [(impression(n, context={"x": 1}), click(n, value=MAX_VALUE)) for n in range(7001)]
    shard.send(*[event for pair in events[1:] for event in pair])
    assert shard.tally.xy[0, 0, 0].tolist() == [7e10, 7e10 * 120]
    shard.send(*events[0])
    with pytest.raises(TooLarge, match="larger unit"):
        shard.rows.tallies(shard.experiments[1], NOW)


def test_impressions_whose_clicks_have_not_come_hardly_weigh_on_their_context():
    shard = MemoryShard(features=(Feature(name="page", categories=("old", "new")),))
    old = [impression(f"o{n}", NOW, context={"page": "old"}) for n in range(200)]
    send_history(shard, [*old, *(click(f"o{n}", NOW) for n in range(49))])
    young = [impression(f"n{n}", NOW + 60, context={"page": "new"}) for n in range(200)]
    send_history(shard, young)
    assert shard.tally.xx[0, 0, 0, :3].tolist() == [400, 200, 200]
    total, in_old, in_new = shard.tally.matured_xx[0, 0, 0, :3]
    assert total == pytest.approx(400) and in_new / in_old == pytest.approx(1 / 50)
