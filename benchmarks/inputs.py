"""Events that do not come as plain records: through a mapping, with framing, or over HTTP."""

import contextlib
import random
import time

import httpx
import msgspec

from benchmarks.rig.backlog import worker_rate
from benchmarks.rig.cores import cpu_s, measured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.traffic import Traffic, many
from tests.support.protos import compiled
from tests.support.registry import avro_framer, protobuf_framer, record_type, running_registry

UNIT = "events/CPU-s"
PLAIN, MAPPED, AVRO, PROTOBUF = "plain JSON", "JSON through a mapping", "Avro", "Protobuf"

# The mapping and the filter of docs/topics.md.
_SETTINGS = {
    "impressions_map": "decision_id=req.id+imp.id,experiment='slot-0',arm=ext.model,unit=user.id",
    "impressions_filter": "type=view,req.test!=1",
    "clicks_map": "decision_id=request_id+imp_id",
}
_AVRO = record_type(
    "View",
    type="string",
    req=record_type("Request", id="string"),
    imp={"type": "array", "items": record_type("Imp", id="string")},
    ext=record_type("Ext", model="string"),
    user=record_type("User", id="string"),
)
_PROTO = """
    message View { string type = 1; Id req = 2; repeated Id imp = 3; Ext ext = 4; Id user = 5; }
    message Id { string id = 1; }
    message Ext { string model = 1; }"""
_BLANK = b"0" * 32  # Stands for an id in a record that is framed once and sent many times.


def ingest(rig):
    """The worker and Redis, on one core."""
    experiments, events = many(1, 4), rig.size(150_000, 20_000)
    with contextlib.ExitStack() as exits:
        url = exits.enter_context(running_registry()).url
        framed = _SETTINGS | {"schema_registry": url}
        forms = {
            PLAIN: ({}, None),
            MAPPED: (_SETTINGS, msgspec.json.encode),
            AVRO: (framed, avro_framer(url, _AVRO)),
            PROTOBUF: (framed, protobuf_framer(url, compiled(view=_PROTO)["View"])),
        }

        def measure(settings, frame):
            adpick = exits.enter_context(rig.installation(experiments, **settings))
            exits.enter_context(measured(adpick.worker))
            arguments = adpick.settings, experiments
            traffic = _Views(*arguments, frame) if frame else Traffic(*arguments)
            adpick.await_counted(traffic.send(5000))
            return lambda: worker_rate(adpick, traffic, events)

        rates = in_turn(rig.rounds, {name: measure(*form) for name, form in forms.items()})
    figures = {name: Figure(name, UNIT, samples) for name, samples in rates.items()}
    yield from figures.values()
    yield ratio("mapped / plain", figures[MAPPED], figures[PLAIN], at_least=0.5)
    for name in (AVRO, PROTOBUF):
        yield ratio(f"{name} / the same in JSON", figures[name], figures[MAPPED], at_least=1 / 3)
        yield ratio(f"{name} / plain", figures[name], figures[PLAIN])


def post(rig):
    """The server's CPU time, until Kafka has acknowledged the events. One caller at a time."""
    with (
        rig.installation(many(1, 4)) as adpick,
        measured(adpick.server) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        _post_rate(server, http, 1, 0.2)
        for size in (1, 100, 1000, 10_000):
            rates = [_post_rate(server, http, size, rig.size(2, 0.3)) for _ in range(rig.rounds)]
            yield Figure(f"POST /v1/events, {size:,} at a time", UNIT, rates)


def _post_rate(server, http, size, seconds):
    ids = (f"{random.getrandbits(128):032x}" for _ in range(size))
    shown = {"experiment": "slot-0", "arm": "model-0", "probability": 0.25}
    body = msgspec.json.encode({"impressions": [{"decision_id": each} | shown for each in ids]})
    sent, before, until = 0, cpu_s(server), time.monotonic() + seconds
    while time.monotonic() < until or cpu_s(server) == before:
        reply = http.post("/v1/events", content=body, headers={"Content-Type": "application/json"})
        check(reply.status_code == 202, reply.text)
        sent += reply.json()["impressions"]
    return sent / (cpu_s(server) - before)


class _Views(Traffic):
    """Impressions in somebody else's layout."""

    def __init__(self, settings, experiments, frame):
        super().__init__(settings, experiments)
        view = {"type": "view", "req": {"id": _BLANK.decode()}, "imp": [{"id": "1"}]}
        self._endings = [
            frame(view | {"ext": {"model": arm}, "user": {"id": _BLANK.decode()}})
            for arm in experiments["slot-0"]["arms"]
        ]

    def _impression(self, ending):
        key = b"%032x" % random.getrandbits(128)
        return self._topics.impressions, ending.replace(_BLANK, key), key

    def _click(self, impression):
        key = impression[2]
        return self._topics.clicks, b'{"request_id":"%b","imp_id":1}' % key, key
