import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from selector.events.mapping import read_impression
from selector.policy.units import held_out
from streams.intake.encoder import Encoder, Record
from tests.support.shards import GRACE_S, NOW, WINDOW_S, MemoryShard, click, impression

LIFE_S = WINDOW_S + GRACE_S


@pytest.fixture
def shard():
    return MemoryShard()


def test_a_click_counts_for_its_impressions_arm_in_either_order(shard):
    shard.send(impression(1, arm="b"), click("2"))
    assert shard.dispositions == {"counted": 1, "waiting": 1}
    shard.send(impression(2), click("1"))
    assert shard.dispositions == {"counted": 4}
    assert shard.totals == ([1, 1], [1, 1])


def test_of_copies_that_disagree_the_first_wins():
    shard = MemoryShard(reward="value")
    shard.send(impression(1, arm="b"), impression(1), click(1, value=2.5), click(1, value=9))
    shard.send(impression(1), click(1, value=7), at=NOW + LIFE_S)
    assert shard.dispositions == {"counted": 2, "duplicate": 4}
    assert shard.tally.outcomes["value"].totals[0].sum(0).tolist() == [0, 2.5]


def test_a_click_counts_up_to_the_end_of_its_window_and_no_later(shard):
    shard.send(impression(1), impression(2))
    shard.send(click(1, NOW + WINDOW_S), click(2, NOW + WINDOW_S + 0.001), at=NOW + LIFE_S)
    assert shard.dispositions == {"counted": 3, "late": 1}


def test_a_click_waits_as_long_as_its_impression_may_come_and_is_then_an_orphan(shard):
    shard.send(click(1), click(2))
    shard.send(at=NOW + LIFE_S)
    shard.send(impression(1), at=NOW + LIFE_S)
    assert shard.dispositions == {"counted": 2, "waiting": 1}
    shard.send(at=NOW + LIFE_S + 1)
    assert shard.dispositions == {"counted": 2, "orphan": 1}


def test_an_impression_too_old_to_check_is_late_whatever_its_record_says(shard):
    shard.send(impression(1))
    shard.send(impression(1), at=NOW + LIFE_S + 1)
    shard.send(impression(1), at=NOW)  # Its producer stamped the record with the old time.
    assert shard.dispositions == {"counted": 1, "late": 2}


def test_join_state_is_kept_for_a_topic_that_lags_and_freed_once_it_catches_up(shard):
    shard.send(impression(1))
    shard.send(at=NOW + 10 * LIFE_S, watermark={"clicks": NOW})
    shard.send(click(1), at=NOW + 1)
    assert shard.dispositions == {"counted": 2}
    shard.send(at=NOW + LIFE_S + 1)
    assert not any(shard.segments.values())


def test_a_replayed_block_changes_nothing_and_an_overlapping_one_adds_only_what_is_new(shard):
    events = [impression(1), click(1), click(9), ("clicks", b"{"), ("clicks", None)]
    shard.apply(block := shard.block(events), block)
    before = shard.dispositions
    assert before == {"counted": 2, "waiting": 1, "rejected": 1, "ignored": 1}
    shard.apply(MemoryShard().block([*events, impression(2)]))
    assert shard.dispositions == before | {"counted": 3}
    assert len(shard.letters) == 1


def test_a_recreated_topic_is_read_from_its_start_and_its_old_reader_is_ignored(shard):
    shard.send(impression(1))
    fresh = MemoryShard().block([impression(2)])
    for source in fresh.sources:
        source.epoch += 1
    shard.apply(fresh)
    shard.send(impression(3))
    assert shard.dispositions == {"counted": 2}


def test_clicks_are_dead_lettered_with_their_impression_in_either_order(shard):
    shard.send(click(1, value=3, unit="visitor"))
    shard.send(impression(1, arm="c"), impression(2, arm="c"))
    shard.send(click(2))
    assert shard.dispositions == {"rejected": 4}
    early, late = [letter for letter in shard.letters if letter.kind == "click"]
    assert (early.topic, early.offset, early.rebuilt) == ("clicks", 0, True)
    assert orjson.loads(early.original) == {"decision_id": "1", "ts": NOW, "value": 3}
    assert late.original == orjson.dumps(click(2)[1])


@pytest.mark.parametrize("first_redriven", [True, False], ids=["redriven", "sent again"])
def test_a_dead_letter_counts_once_even_days_later(shard, first_redriven):
    events = [impression(1, arm="c"), click(1)]
    shard.send(*events)
    shard.define(["a", "b", "c"])
    shard.send(*events, redriven=first_redriven)
    shard.send(at=NOW + 7 * 86_400)
    shard.reload()
    shard.send(*events, redriven=True)
    assert shard.totals == ([0, 0, 1], [0, 0, 1])


def test_a_bad_copy_of_a_counted_impression_is_marked_so_that_redrive_leaves_it(shard):
    shard.send(impression(1), impression(1, arm="c"), click(1))
    assert [letter.counted for letter in shard.letters] == [True]
    assert shard.totals == ([1, 0], [1, 0])


def test_one_click_sent_endlessly_does_not_fill_the_join(shard):
    for _ in range(3):
        shard.send(*[click(1)] * 1000)
    assert shard.dispositions["waiting"] == 8
    shard.send(impression(1))
    assert shard.dispositions == {"counted": 2, "duplicate": 2999}


def test_a_units_events_all_join_the_same_replicates(shard):
    shard.send(*[impression(n, unit=unit) for n, unit in enumerate([7, "7", 7])], click(0))
    assert set(shard.tally.counts[0, 0]) == {0, 3}
    assert np.array_equal(shard.tally.outcomes["click"].sums[0, 0] * 3, shard.tally.counts[0, 0])


def test_held_out_units_are_counted_apart_from_the_control():
    shard = MemoryShard(control="a", holdout=0.5)
    shard.send(*[impression(n, unit=n) for n in range(100)])
    counted = shard.rows.tallies(shard.experiments[1], NOW)
    held = sum(held_out("home", str(n), 0.5) for n in range(100))
    assert counted.holdout.impressions.sum() == held
    assert counted.tally.impressions.sum() == 100 - held


def _events():
    events = []
    for n in range(30):
        events += [impression(n, NOW - n % 7, "ab"[n % 2], unit=n % 11 or None)] * (1 + n % 3)
        events += [click(n, value=n / 10)] * (n % 4 == 0) * 2 + [click(n, NOW + 999)] * (n % 5 == 0)
    return [*events, click("orphan"), impression("bad", arm="c"), click("bad")]


@given(st.permutations(_events()), st.lists(st.tuples(st.integers(0, 30), st.booleans())))
def test_any_order_batching_and_reloading_gives_identical_replicates(events, steps):
    straight, shuffled = MemoryShard(reward="value"), MemoryShard(reward="value")
    straight.send(*_events())
    for size, reload in [*steps, (len(events), False)]:
        shuffled.send(*events[:size])
        events = events[size:]
        if reload:
            shuffled.reload()
    assert shuffled.dispositions == straight.dispositions
    assert straight.totals == ([15, 15], [8, 0])
    for name in ("counts", "impressions"):
        assert np.array_equal(getattr(shuffled.tally, name), getattr(straight.tally, name))
    for name, counts in straight.tally.outcomes.items():
        np.testing.assert_equal(vars(shuffled.tally.outcomes[name]), vars(counts))


def test_time_moves_on_when_a_topic_comes_back_with_fewer_partitions(shard):
    shard.send(click(1), partitions={"impressions": 1, "clicks": 2})
    shard.send(at=NOW + LIFE_S + 1)
    assert shard.dispositions == {"orphan": 1}


def test_a_stale_workers_older_list_cannot_hide_a_new_partition(shard):
    shard.send(click(1), partitions={"impressions": 2, "clicks": 1})
    shard.send(at=NOW + LIFE_S + 1, sent_ms=NOW * 1000 - 1)
    assert shard.dispositions == {"waiting": 1}


@pytest.mark.parametrize("ts", [None, "9999-12-31T23:59:59Z"])
def test_a_click_stamped_ahead_of_the_clock_is_a_dead_letter(shard, ts):
    shard.send(impression(1))
    shard.send(click(1, ts), at=NOW + 5 * WINDOW_S, sent_ms=NOW * 1000, partitions={})
    assert [(letter.kind, letter.reason) for letter in shard.letters] == [("click", "future_ts")]


def test_of_copies_on_two_partitions_in_one_round_the_earlier_wins(shard):
    encoder = Encoder(shard.catalog, shard.block())
    for source, (at, arm) in enumerate([(NOW, "b"), (NOW - 1, "a")]):
        record = Record(0, at * 1000, orjson.dumps(impression(1, arm=arm)[1]))
        encoder.add(source, read_impression, [record])
    shard.apply(*encoder.blocks(1))
    assert shard.totals == ([1, 0], [0, 0])


def test_the_clicks_of_a_deleted_experiment_are_ignored(shard):
    shard.send(impression(1))
    del shard.experiments[1]
    shard.join.definitions.forget(1)
    shard.send(click(1))
    assert shard.dispositions == {"counted": 1, "ignored": 1}


@pytest.mark.parametrize("merges", [False, True])
def test_an_arm_that_takes_a_retired_ones_position_has_nothing_of_that_ones(shard, merges):
    paired = {"arm": "a", "rival": "b", "rival_weight": 0.5}
    shard.send(*(impression(n, arm="b") for n in range(100)), impression("p", **paired), click("p"))
    first, old = shard.experiments[1].arms
    arms = first, replace(old, name="c", since=NOW + 4.5)
    shard.experiments[1] = replace(shard.experiments[1], arms=arms)
    shard.catalog.learn(shard.experiments.values())
    later = NOW + 5
    shown = impression("early", NOW + 4, "c"), impression("new", later, "c")
    shard.send(*shown, click(1, later), click("new", later), at=later)
    if merges:
        shard.merge()
    assert shard.totals == ([1, 1], [1, 1]) and shard.dispositions["late"] == 1
    assert shard.tally.counts[0, :, 0].tolist() == [1, 1]
    assert shard.tally.outcomes["click"].pairs is None
