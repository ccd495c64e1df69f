"""What an impression's id and fields say of how it may be compared."""

import numpy as np
import pytest

from selector.policy.traces import arm_tag, slot_id, write_rival, write_trace
from tests.support.shards import MemoryShard, click, impression

REQUEST = "0123456789abcdef012345671"


def traced(importance, arm="a", restricted=False, rival=None):
    trace = write_trace(arm_tag("home", arm), importance, restricted)
    return REQUEST + trace + (write_rival(arm_tag("home", rival), 0.25) if rival else "")


@pytest.mark.parametrize(
    ("decision_id", "fields", "compared", "importance", "pair"),
    [
        ("plain", {}, True, None, None),
        ("theirs~0123456g", {}, True, None, None),
        ("theirs~is longer than a trace", {"probability": 0.5}, True, 2 / 3, None),
        ("certain", {"probability": 1}, True, 1, None),
        ("tiny", {"probability": 1e-300}, True, None, None),
        (traced(4), {}, True, 4, None),
        (traced(4), {"probability": 1 / 8}, True, 4, None),  # Two arms had a chance.
        (traced(4), {"probability": 0.1}, True, 10 / 3, None),
        (traced(4), {"importance": 2, "stratum": "top"}, True, 2, None),
        (traced(4), {"restricted": True, "probability": 0.1}, False, None, None),
        (traced(4, arm="b"), {}, True, None, None),
        (traced(4, restricted=True), {}, False, 4, None),
        (traced(4, restricted=True, rival="c"), {}, False, 4, (2, 0.25)),
        (traced(4, restricted=True, rival="gone"), {}, False, 4, None),
        (traced(4, restricted=True, rival="c"), {"restricted": False}, True, None, None),
        (
            traced(4, restricted=True, rival="c"),
            {"rival": "b", "rival_weight": 0.5},
            False,
            4,
            (1, 0.5),
        ),
        (traced(4, arm="b", restricted=True, rival="c"), {}, True, None, None),
        ("stated", {"rival": "a", "rival_weight": 0.5}, False, None, None),
    ],
)
def test_stated_fields_win_and_the_trace_fills_in_the_rest(
    decision_id, fields, compared, importance, pair
):
    shard = MemoryShard("abc")
    shard.send(impression(decision_id, **fields))
    shard.reload()
    shard.send(click(decision_id))
    tally, clicks, g = shard.tally, shard.tally.outcomes["click"], importance or 0
    assert shard.totals == ([1, 0, 0], [1, 0, 0])
    assert tally.compared.sum() == clicks.compared.sum() == compared
    found = [tally.logged, tally.weights, tally.squared_weights, tally.gain_squares, clicks.gains]
    expected = [bool(g), g * compared, g**2 * compared, (1 - g) ** 2 * bool(g), (1 - g) * bool(g)]
    assert [each.sum() for each in found] == pytest.approx(np.array(expected, float), rel=2e-3)
    assert (clicks.pairs and (clicks.pairs.rivals[0], clicks.pairs.weighted[0])) == pair


def test_the_ads_of_one_request_join_the_same_replicates():
    shard = MemoryShard()
    shard.send(*[impression(slot_id(traced(1), slot)) for slot in range(5)])
    assert np.unique(shard.tally.counts[0, 0]).tolist() == [0, 5]
