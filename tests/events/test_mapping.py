"""The syntax of mappings and filters, as docs/topics.md gives it."""

import json

import msgspec
import pytest

from selector.errors import AdpickError
from selector.events.mapping import RejectedEvent
from selector.events.schema import Click, Impression, OutcomeEvent
from selector.kafka.readers import Readers
from selector.settings import Settings

RECORD = {
    "req": {"id": "r1"},
    "imp": [{"id": 1}],
    "slots": [{"id": "top"}, {"id": "side"}],
    "device": {"type": "phone"},
    "price": "1.25",
    "test": False,
}


def read(record=RECORD, kind="clicks", **settings):
    named = {f"{kind}_{name}": value for name, value in settings.items()}
    return Readers(Settings(**named))[f"adpick.{kind}"](json.dumps(record).encode())


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("decision_id=req.id", Click("r1")),
        ("decision_id=imp.id", Click(1)),
        ("decision_id=slots.1.id", Click("side")),
        ("decision_id = req.id + ':' + imp.id", Click("r1:1")),
        ("decision_id='a,b', value=price", Click("a,b", value=1.25)),
        ("decision_id=req.id,value='2'", Click("r1", value=2)),
    ],
)
def test_a_mapping_finds_its_fields(mapping, expected):
    assert read(map=mapping) == expected


def test_ids_of_two_fields_do_not_run_together():
    ids = {read({"a": a, "b": b}, map="decision_id=a+b").decision_id for a, b in [(1, 23), (12, 3)]}
    assert len(ids) == 2


def test_a_context_is_an_object_or_is_put_together():
    mapping = "decision_id=req.id,experiment='home',arm='a',"
    assert read(kind="impressions", map=mapping + "context=device").context == {"type": "phone"}
    parts = "context.device=device.type,context.hour=absent"
    assert read(kind="impressions", map=mapping + parts).context == {"device": "phone"}


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("decision_id=req.id+slots.id", r"no decision_id at req\.id\+slots\.id"),
        ("decision_id=req.id,value=device.type", "value"),
        ("decision_id=req.id,value='nan'", "value"),
        ("decision_id=req.id,value='inf'", "value"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_with_the_place(mapping, message):
    with pytest.raises(RejectedEvent, match=message):
        read(map=mapping)


@pytest.mark.parametrize(
    ("conditions", "passes"),
    [
        ("device.type=tablet|phone,imp.id=1", True),
        ("device.type=phone,imp.id=2", False),
        ("test!=true", True),
        ("absent!=true", True),
        ("price=*", True),
        ("absent=*", False),
    ],
)
def test_a_filter_passes_what_meets_all_its_conditions(conditions, passes):
    assert (read(map="decision_id=req.id", filter=conditions) is not None) == passes


@pytest.mark.parametrize(
    "settings",
    [{"map": "id=req.id"}, {"map": "context.a=b"}, {"map": "decision_id="}, {"filter": "type"}],
)
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(AdpickError, match="ADPICK_CLICKS_"):
        read(**settings)


def test_an_id_past_64_bits_is_the_same_id_with_and_without_a_mapping():
    assert read({"a": {"id": 2**70 + 1}}, map="decision_id=a.id") == Click(2**70 + 1)
    assert read({"decision_id": 2**70 + 1}) == Click(2**70 + 1)


ODD = [b"NaN", b"-Infinity", b"1e999", b'"cut \\ud83d"', b'"\xff"', b'{"\\ud83d": 1}', b'"a\tb"']


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("mapping", [None, "decision_id=decision_id+''"])
@pytest.mark.parametrize("place", [b'"other": %b', b'"context": {"agent": %b}'])
def test_an_odd_value_in_a_field_that_counting_does_not_need_loses_no_event(odd, mapping, place):
    record = b'{%b, "decision_id": "d", "experiment": "home", "arm": "a"}' % (place % odd)
    event = Readers(Settings(impressions_map=mapping))["adpick.impressions"](record)
    assert (event.decision_id, event.arm) == ("d", "a")
    assert msgspec.json.encode(event)


@pytest.mark.parametrize("mapping", [None, "decision_id=decision_id+''"])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b'{"decision_id": "\\ud83d"}', "InvalidUnicode.*decision_id"),
        (b'{"decision_id": 1, "value": NaN}', "NotANumber.*value"),
        (b'{"decision_id": 1, "ts": NaN}', "NotANumber.*ts"),
        (b"\0\0\0\0\7\2a", "Set ADPICK_SCHEMA_REGISTRY"),
    ],
)
def test_an_odd_value_in_a_field_that_is_needed_is_named(mapping, record, cause):
    with pytest.raises(RejectedEvent, match=cause):
        Readers(Settings(clicks_map=mapping))["adpick.clicks"](record)


def test_a_record_that_is_not_json_is_rejected_even_under_a_filter():
    with pytest.raises(RejectedEvent, match="not JSON"):
        Readers(Settings(clicks_filter="type=click"))["adpick.clicks"](b"type=click&id=7")


def listed(record, conditions=None, mapping="decision_id=id+':'+imp.id,arm=imp.model,bid=imp.bid"):
    return read(record, "impressions", map=f"experiment='home',{mapping}", filter=conditions)


def test_a_record_that_lists_impressions_gives_one_event_for_each():
    imp = [{"id": 1, "model": "a", "bid": "2.5"}, {"id": 2}, {"id": 3, "model": "b", "test": 1}]
    first, second, third = listed({"id": "r", "imp": imp}, "imp.test!=1")
    assert first == Impression("r:1", "home", "a", bid=2.5)
    assert (str(second), second.decision_id) == ("no arm at imp.model", "r:2")
    assert third is None


def test_lists_within_lists_give_every_impression_with_its_own_parent():
    seats = [{"name": "a", "bid": [{"id": 1}, {"id": 2}]}, {"name": "b", "bid": [{"id": 3}]}]
    events = listed(
        {"seat": seats}, mapping="decision_id=seat.bid.id,arm=seat.name,unit=seat.1.name"
    )
    assert [(e.decision_id, e.arm, e.unit) for e in events] == [
        (1, "a", "b"),
        (2, "a", "b"),
        (3, "b", "b"),
    ]


def test_an_empty_list_is_no_impression_and_a_long_one_is_refused():
    assert listed({"id": "r", "imp": []}) is None
    with pytest.raises(RejectedEvent, match="at most 100"):
        listed({"id": "r", "imp": [{"id": n, "model": "a"} for n in range(101)]})


def test_an_impressions_stratum_and_outcomes_can_be_mapped():
    mapping = "decision_id=req.id,arm='a',stratum=device.type,outcomes.ms=price,outcomes.no=absent"
    event = listed(RECORD, mapping=mapping)
    assert (event.stratum, event.outcomes) == ("phone", {"ms": 1.25})


def test_three_kinds_share_a_topic_if_each_has_a_filter():
    shared = {f"{kind}_topic": "all" for kind in ("impressions", "clicks", "outcomes")}
    shared |= {"impressions_filter": "type=view", "clicks_filter": "type=click"}
    with pytest.raises(AdpickError, match="ADPICK_OUTCOMES_FILTER"):
        Readers(Settings(**shared))
    mapping = "decision_id=id,outcome=type,event_id=order.id,value=order.total"
    read = Readers(Settings(**shared, outcomes_filter="type=sale", outcomes_map=mapping))["all"]
    sale = b'{"type": "sale", "id": "d", "order": {"id": 7, "total": "80"}}'
    assert read(sale) == OutcomeEvent("d", "sale", 7, 80)
    assert read(b'{"type": "click", "decision_id": "d"}') == Click("d")


def test_a_foreign_field_that_only_shares_a_name_with_ours_loses_no_event():
    record = b'{"id": 1, "arm": "a", "bid": {"seat": 3}, "outcomes": [], "stratum": "top"}'

    def read(mapping):
        settings = Settings(impressions_map=f"decision_id=id,experiment='home',{mapping}")
        return Readers(settings)["adpick.impressions"](record)

    assert read("") == Impression(1, "home", "a", stratum="top")
    with pytest.raises(RejectedEvent, match="bid"):
        read("bid=bid")


def test_quotes_and_braces_in_a_setting_stay_text():
    record = {"a\\{b}": {"%s)": 1}, "kind": "\\"}
    click = read(record, map='decision_id="%d\'{x}\\"+a\\{b}.%s)', filter="kind=\\")
    assert click == Click("%d'{x}\\1")
