import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selector.bandit.contextual.features import Feature
from selector.bandit.rules import Outcome
from tests.support.shards import GRACE_S, NOW, WINDOW_S, MemoryShard, click, impression, outcome

DAY_S = 86_400
LIFE_S = WINDOW_S + GRACE_S
OUTCOMES = (
    Outcome(name="purchase", after="click", window_s=30 * DAY_S),
    Outcome(name="hide", window_s=20),
    Outcome(name="latency_ms"),
)


@pytest.fixture
def shard():
    return MemoryShard(outcomes=OUTCOMES, reward="purchase")


def purchase(decision_id, event_id, value, ts=NOW):
    return outcome(decision_id, "purchase", ts, event_id=event_id, value=value)


def _events():
    return [
        *[impression(1, outcomes={"latency_ms": 41, "unheard_of": 1}), click(1)] * 2,
        *[purchase(1, "order", 80), purchase(1, 7, 20.5), purchase(1, "7", 20.5)],
        purchase(1, "refund", -20.5),
        *[impression(2, arm="b"), click(2), purchase(2, "order", 5), purchase(2, None, 1)],
        *[outcome(2, "hide"), outcome(2, "hide"), outcome(1, "hide", NOW + 21)],
        *[impression(3), purchase(3, "never clicked", 9), outcome(3, "typo")],
        *[impression(4, arm="c"), outcome(4, "hide"), outcome("unknown", "hide")],
    ]


@given(st.permutations(_events()), st.lists(st.tuples(st.integers(0, 6), st.booleans())))
def test_events_add_up_refunds_subtract_and_copies_count_once_in_any_order(events, steps):
    shard = MemoryShard(outcomes=OUTCOMES, reward="purchase")
    for size, reload in [*steps, (len(events), False)]:
        shard.send(*events[:size])
        events = events[size:]
        if reload:
            shard.reload()
    shard.send(at=NOW + LIFE_S + 1)
    assert shard.earned("purchase") == ([3, 2], [80, 6])
    assert shard.earned("hide") == ([0, 1], [0, 1])
    assert shard.earned("latency_ms") == ([1, 0], [41, 0])
    assert shard.dispositions == {
        "counted": 11,
        "duplicate": 4,
        "late": 1,
        "orphan": 2,
        "rejected": 3,
    }
    letters = {e.reason: orjson.loads(e.original) for e in shard.letters if e.kind == "outcome"}
    assert letters == {
        "unknown_outcome": outcome(3, "typo")[1],
        "impression_rejected": outcome(4, "hide")[1],
    }


def test_a_window_after_a_click_runs_from_the_click_and_its_copies_never_count_again(shard):
    end = NOW + 50 + 30 * DAY_S
    shard.send(impression(1), click(1, NOW + 50), purchase(1, "first", 3), at=NOW + 50)
    shard.send(at=end)
    shard.reload()
    shard.send(
        purchase(1, "first", 3),
        purchase(1, "last", 4, end),
        purchase(1, "over", 5, end + 1),
        at=end,
    )
    assert shard.dispositions == {"counted": 4, "duplicate": 1, "late": 1}
    assert shard.tally.outcomes["purchase"].delays_s[0, 0] == end - NOW
    shard.send(at=end + GRACE_S + 1)
    assert not any(shard.segments.values())
    shard.send(purchase(1, "first", 3), at=end + GRACE_S + 1)
    assert shard.earned("purchase") == ([2, 0], [7, 0])


def test_an_outcome_with_a_short_window_waits_for_an_impression_that_is_published_late(shard):
    shard.send(outcome(1, "hide"))
    shard.send(at=NOW + LIFE_S)
    shard.send(impression(1), outcome(1, "hide"), at=NOW + LIFE_S)
    assert shard.dispositions == {"counted": 2, "duplicate": 1}


@pytest.mark.parametrize("fields", [{}, {"stratum": "top", "bid": 2.5}], ids=["plain", "detailed"])
def test_a_long_window_keeps_only_clicked_impressions_in_under_64_bytes_each(shard, fields):
    """One click to a block is the worst case, since each then has a segment to itself."""
    for hour in range(50):
        at = NOW + 3600 * hour
        shard.send(
            *[impression(f"{hour}-{n}", at, **fields) for n in range(100)],
            click(f"{hour}-0", at),
            at=at,
        )
    shard.send(at=at + LIFE_S + 1)
    list_entry = 4  # What Redis adds to a short element of a list.
    stored = sum(len(segment) + list_entry for log in shard.segments.values() for segment in log)
    assert sum(map(len, shard.join.states.values())) == 50
    assert stored <= 64 * 50


def test_an_outcome_that_was_not_defined_counts_once_when_it_is_redriven():
    shard = MemoryShard()
    shard.send(impression(1), click(1), purchase(1, "order", 8))
    assert [letter.reason for letter in shard.letters] == ["unknown_outcome"]
    shard.define(["a", "b"], outcomes=OUTCOMES)
    for _ in range(2):
        shard.send(purchase(1, "order", 8), redriven=True)
    assert shard.earned("purchase") == ([1, 0], [8, 0])


def test_the_outcomes_of_a_dead_letter_count_once_even_days_later(shard):
    events = [impression(1, arm="c"), click(1), purchase(1, "order", 8), outcome(1, "hide")]
    shard.send(*events)
    shard.define(["a", "b", "c"], outcomes=OUTCOMES, reward="purchase")
    for day in (1, 7):
        shard.send(at=NOW + day * DAY_S)
        shard.reload()
        shard.send(*events, redriven=True, sent_ms=(NOW + day * DAY_S) * 1000)
    assert shard.earned("purchase") == ([0, 0, 1], [0, 0, 8])
    assert shard.earned("hide") == ([0, 0, 1], [0, 0, 1])


def test_endless_outcomes_for_one_missing_impression_become_dead_letters(shard):
    shard.send(*[purchase(1, n, 1) for n in range(1003)])
    shard.send(click(1))
    shard.send(impression(1))
    assert [letter.reason for letter in shard.letters] == ["too_many_waiting"] * 3
    assert shard.earned("purchase") == ([1000, 0], [1000, 0])


def test_a_bid_is_its_clicks_value_unless_the_click_gives_one():
    shard = MemoryShard()
    shard.send(*[impression(n, bid=1.5) for n in range(4)], impression(4, arm="b"))
    shard.reload()
    shard.send(click(0), click(1, value=0.25), click(2, value=0), click(4))
    assert shard.earned("value")[1] == [1.75, 0]
    assert (shard.tally.bids[0], shard.totals) == (4, ([4, 1], [3, 1]))


def test_a_named_reward_is_fitted_to_the_features_of_its_impression():
    shard = MemoryShard(
        outcomes=OUTCOMES, reward="purchase", features=(Feature(name="x", min=0, max=1),)
    )
    shard.send(impression(1, context={"x": 1}), click(1), outcome(1, "hide"))
    shard.send(purchase(1, "order", 2, NOW + DAY_S), at=NOW + DAY_S)
    assert shard.tally.xy[0, 0, 0].tolist() == [2, 2 * 120]
    assert np.array_equal(shard.tally.outcomes["hide"].sums[0, 0], shard.tally.counts[0, 0])
