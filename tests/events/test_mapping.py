"""The syntax of mappings and filters, as docs/topics.md gives it."""

import json

import pytest

from selector.errors import AdpickError
from selector.events.mapping import RejectedEvent
from selector.events.schema import Click
from selector.kafka.readers import readers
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
    return readers(Settings(**named))[f"adpick.{kind}"](json.dumps(record).encode())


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
