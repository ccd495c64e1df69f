"""Whatever bytes arrive, each record gets a disposition and nothing crashes."""

import contextlib

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selector.events.mapping import RejectedEvent
from selector.kafka.readers import Readers
from selector.limits import MAX_EVENT_BYTES
from selector.settings import Settings
from streams import blocks
from tests.support.shards import NOW, MemoryShard, click, impression

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
fields = ["decision_id", "experiment", "arm", "ts", "unit", "probability", "context", "value"]
edits = st.dictionaries(st.sampled_from(fields), json_values, max_size=3)


def mutations(valid):
    @st.composite
    def mutate(draw):
        data = bytearray(valid)
        for _ in range(draw(st.integers(1, 4))):
            at = draw(st.integers(0, len(valid) - 1))
            data[at : at + draw(st.sampled_from([1, 1, 1, 0, 3]))] = draw(st.binary(max_size=2))
        return bytes(data)

    return mutate()


@settings(max_examples=300)
@given(edits, st.binary(max_size=40), mutations(orjson.dumps(impression(1, unit="u")[1])))
def test_every_record_gets_exactly_one_disposition(edit, noise, mutated):
    shard = MemoryShard(control="a", holdout=0.5, reward="value")
    events = [(topic, event | edit) for topic, event in (impression(1), click(1))]
    shard.send(*events, *[(t, v) for t in ("impressions", "clicks") for v in (noise, mutated)])
    assert sum(shard.dispositions.values()) == 6
    assert len(shard.letters) == shard.dispositions.get("rejected", 0)


_BLOCK = MemoryShard().block([impression(1), click(1), impression(2, arm="c"), ("clicks", None)])


@settings(max_examples=1000)
@given(mutations(blocks.encode(_BLOCK)) | st.binary())
def test_a_damaged_block_is_refused_or_applies_with_its_accounting_whole(record):
    shard = MemoryShard()
    with contextlib.suppress(blocks.BadBlock, blocks.NewerBlock):
        block = blocks.decode(record)
        if blocks.experiment_numbers(block) <= {1}:
            shard.apply(block)
    assert sum(shard.dispositions.values()) <= 4


@pytest.mark.parametrize(
    "ts",
    [
        NOW - 30,
        float(NOW - 30),
        (NOW - 30) * 1000,
        (NOW - 30) * 10**6,
        (NOW - 30) * 10**9,
        str(NOW - 30),
        "2027-01-15T07:59:30Z",
        "2027-01-15t07:59:30.000000001z",
        "2027-01-15 09:59:30+02:00",
    ],
)
def test_every_spelling_of_a_time_is_the_same_time(ts):
    shard = MemoryShard()
    shard.send(impression(1, ts))
    assert shard.tally.starts_s[0].tolist() == [NOW - 30]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (impression(1, "2027-01-15T07:59:30"), "invalid_ts"),
        (impression(1, "yesterday"), "invalid_ts"),
        (impression(1, NOW + 3600), "future_ts"),
        (impression(1, experiment="Home"), "unknown_experiment"),
        (impression(1, arm="c"), "unknown_arm"),
        (impression(True), "invalid_event"),
        (impression(""), "invalid_event"),
        (impression(1, probability=2), "invalid_event"),
        (impression(1, padding="x" * MAX_EVENT_BYTES), "too_large"),
        (click(1, value=1e300), "invalid_event"),
        (("clicks", b'{"decision_id": 1, "value": NaN}'), "invalid_json"),
        (("clicks", b'{"decision_id": 1, "value": 1e999}'), "invalid_event"),
        (("clicks", b'{"decision_id": "\xff"}'), "invalid_json"),
        (("clicks", b'{"decision_id": 1, "x": ' + b"[" * 100_000), "invalid_json"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_event_is_a_dead_letter_with_its_reason(event, reason):
    shard = MemoryShard()
    shard.send(event)
    assert [letter.reason for letter in shard.letters] == [reason]


def test_null_is_absent_and_other_fields_are_ignored():
    shard = MemoryShard()
    nulls = dict.fromkeys(["ts", "unit", "probability", "context", "value"])
    shard.send(impression(1, payload={"a": [1]}, **nulls), click(1, arm=[], **nulls))
    assert shard.totals == ([1, 0], [1, 0])


@given(json_values | st.integers(200, 1100).map(lambda n: orjson.Fragment("[" * n + "]" * n)))
def test_a_mapping_and_a_filter_take_any_json_in_any_field(value):
    options = Settings(impressions_map="arm=v+v.v,context=v,ts=v", impressions_filter="v!=7")
    read = Readers(options)["adpick.impressions"]
    record = orjson.dumps({"decision_id": 1, "experiment": "home", "v": value})
    try:
        assert (event := read(record)) is None or event.decision_id == 1
    except RejectedEvent as refusal:
        assert refusal.decision_id == "1"
