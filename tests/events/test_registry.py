"""Records that Confluent's serializers framed read as the same record in JSON does."""

import json
import os
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from google.protobuf import message_factory

from selector.errors import Unavailable
from selector.events.mapping import RejectedEvent
from selector.events.schema import Click, Impression, epoch_ms
from selector.kafka.readers import Readers
from selector.kafka.topics import Topics
from selector.settings import Settings
from streams.intake.encoder import Record
from tests.support.protos import compiled
from tests.support.registry import (
    avro_framer,
    json_framer,
    protobuf_framer,
    record_type,
    running_registry,
)

SETTINGS = {
    "impressions_map": "decision_id=id+':'+imp.id,experiment='home',arm=imp.model,context=device",
    "impressions_filter": "type=VIEW",
}
REQUEST = {
    "type": "VIEW",
    "id": "r1",
    "imp": [{"id": 0, "model": "a"}, {"id": 1, "model": "b"}],
    "device": {"kind": "phone"},
}
SHOWN = [
    Impression(f"r1:{n}", "home", arm, context={"kind": "phone"}) for n, arm in enumerate("ab")
]


AVRO = record_type(
    "Request",
    type={"type": "enum", "name": "Type", "symbols": ["VIEW", "OTHER"]},
    id="string",
    imp={"type": "array", "items": record_type("Imp", id="long", model=["null", "string"])},
    device={"type": "map", "values": "string"},
)
PROTOBUF = compiled(
    imp="package ads; message Imp { int64 id = 1; string model = 2; }",
    request="""
        package ads;
        import "imp.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        message Request {
          enum Type { VIEW = 0; OTHER = 1; }
          Type type = 1; string id = 2; repeated Imp imp = 3; map<string, string> device = 4;
          int64 ts = 5; string unit = 6; Request parent = 7;
        }
        message Tracking {
          message Other {}
          message Click {
            bytes decision_id = 1; google.protobuf.Timestamp ts = 2;
            google.protobuf.DoubleValue value = 3;
          }
        }""",
)
FRAMERS = {
    "avro": lambda url: avro_framer(url, AVRO),
    "json": json_framer,
    "protobuf": lambda url: protobuf_framer(url, PROTOBUF["ads.Request"]),
    "unframed": lambda url: lambda record: json.dumps(record).encode(),
}


@pytest.fixture
def registry():
    with running_registry() as registry:
        yield registry


@pytest.fixture
def url(registry):
    """ADPICK_TEST_REGISTRY names a real registry to use in place of the mock."""
    return os.environ.get("ADPICK_TEST_REGISTRY", registry.url)


async def read(url, *values, topic="adpick.clicks", **settings):
    readers = Readers(Settings(schema_registry=url, **settings))
    await readers.prepare(Record(0, 0, value) for value in values)
    return [readers[topic](value) for value in values]


@pytest.mark.parametrize("form", FRAMERS)
async def test_every_format_goes_through_the_same_mapping_and_filter(url, form):
    values = map(FRAMERS[form](url), [REQUEST, REQUEST | {"type": "OTHER"}])
    assert await read(url, *values, topic="adpick.impressions", **SETTINGS) == [SHOWN, None]


async def test_each_record_is_read_with_the_version_that_wrote_it(url):
    old = avro_framer(url, record_type("Click", decision_id="string"), "evolving")
    schema = record_type("Click", value=["null", "double"], decision_id="string")
    schema["fields"][0]["default"] = None
    new = avro_framer(url, schema, "evolving")
    values = old({"decision_id": "a"}), new({"decision_id": "b", "value": 2.5})
    assert await read(url, *values, values[0]) == [Click("a"), Click("b", value=2.5), Click("a")]


async def test_avro_times_decimals_and_referenced_schemas_are_read(url):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    price = Schema(json.dumps(record_type("ads.Price", amount=money)), "AVRO")
    SchemaRegistryClient({"url": url}).register_schema("price", price)
    micros = {"type": "long", "logicalType": "timestamp-micros"}
    text = json.dumps(record_type("ads.Click", decision_id="long", ts=micros, price="ads.Price"))
    frame = avro_framer(url, Schema(text, "AVRO", [SchemaReference("ads.Price", "price", 1)]), "p")
    at = datetime(2027, 1, 2, tzinfo=UTC)
    value = frame({"decision_id": 7, "ts": at, "price": {"amount": Decimal("1.25")}})
    [click] = await read(url, value, clicks_map="value=price.amount")
    assert (click.decision_id, click.value, epoch_ms(click.ts)) == (7, 1.25, at.timestamp() * 1000)


async def test_a_nested_protobuf_type_is_read_with_its_times_wrappers_and_bytes(url):
    nested = PROTOBUF["ads.Tracking"].DESCRIPTOR.nested_types_by_name["Click"]
    frame = protobuf_framer(url, message_factory.GetMessageClass(nested), "nested")
    full = frame({"decision_id": "AAE=", "ts": "2027-01-15T08:00:00.5Z", "value": 0})
    expected = [Click("AAE=", 1_800_000_000.5, 0), Click("AAI=")]
    assert await read(url, full, frame({"decision_id": "AAI="})) == expected


async def test_a_damaged_record_or_an_unknown_schema_is_rejected_with_its_reason(url):
    whole = avro_framer(url, AVRO)(REQUEST)
    reasons = {
        whole[:-3]: "invalid_record",
        b"\0\0": "invalid_record",
        b"\0\1\0\0\0": "unknown_schema",
    }
    for value, reason in reasons.items():
        with pytest.raises(RejectedEvent) as raised:
            await read(url, value)
        assert raised.value.code == reason


@pytest.mark.parametrize("status", [401, 404, 500])
async def test_a_registry_that_fails_rejects_nothing_and_shows_no_password(registry, status):
    record = Record(0, 0, json_framer(registry.url)({"decision_id": "a"}))
    readers = Readers(Settings(schema_registry=registry.url.replace("//", "//me:secret@")))
    registry.failure = status
    with pytest.raises(Unavailable, match=f"Schema Registry at {registry.url} ") as raised:
        await readers.prepare([record])
    assert "secret" not in str(raised.value)
    registry.failure = None
    await readers.prepare([record])
    registry.failure = status
    await readers.prepare([record])  # A schema that is known needs no registry.
    assert readers["adpick.clicks"](record.value) == Click("a")


def test_our_json_is_not_written_into_a_topic_that_may_be_framed():
    topics = Topics(Settings(clicks_topic="theirs", schema_registry="http://127.0.0.1"))
    assert (topics.own_clicks, topics.own_impressions) == (
        "adpick.own-clicks",
        "adpick.impressions",
    )
