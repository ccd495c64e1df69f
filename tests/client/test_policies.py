"""The SDK against a stub server, which can lag, forget and hang."""

import json
import subprocess
import sys
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from selector import AsyncClient, Client
from selector.client import outbox, policies
from selector.errors import AdpickError, NotFound
from selector.policy.document import build_document
from tests.policy.making import experiment
from tests.support.waiting import wait_for


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        stub.bodies.append(body)
        stub.answering.wait()
        names, known = body.get("etags", ()), dict(stub.documents)
        changed = [{"etag": "tag", "document": known[name]} for name in names if name in known]
        self.send_response(200)
        self.end_headers()
        unknown = [name for name in names if name not in known]
        self.wfile.write(msgspec.json.encode({"changed": changed, "unknown": unknown}))

    def log_message(self, *_):
        pass


class Stub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.documents, self.bodies, self.answering = {}, [], threading.Event()
        self.answering.set()

    def serve(self, arms, name="home", **state):
        self.documents[name] = build_document(
            replace(experiment(arms), name=name, **state), None, 0
        )

    def await_polls(self):
        seen = len(self.bodies)
        wait_for(lambda: len(self.bodies) > seen + 1)

    def events(self, kind):
        return [event for body in self.bodies for event in body.get(kind, ())]


@pytest.fixture
def stub():
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, args=(0.005,), daemon=True).start()
        yield stub
        stub.answering.set()
        stub.shutdown()


def test_an_older_revision_is_refused_but_a_recreated_experiment_is_newer(stub):
    stub.serve(["new"], revision=5)
    with Client(stub.url, refresh_s=0.005, experiments=["home"]) as client:
        for arm, created_at, revision, served in [
            ("stale", 0, 4, "new"),
            ("learned", 0, 5, "learned"),
            ("recreated", 9, 1, "recreated"),
            ("deleted", 0, 6, "recreated"),
        ]:
            stub.serve([arm], created_at=created_at, revision=revision)
            stub.await_polls()
            assert client.select("home").arm == served


def test_a_policy_outlives_a_server_that_forgot_it_unless_it_was_archived(stub):
    stub.serve("a")
    stub.serve("a", "over", archived=True)
    with Client(stub.url, refresh_s=0.005, experiments=["home", "over"]) as client:
        stub.documents.clear()
        stub.await_polls()
        assert client.select("home").arm == "a"
        with pytest.raises(NotFound):
            client.select("over")


def test_an_unknown_name_in_a_loop_stops_calling_the_server(stub):
    with Client(stub.url, refresh_s=3600) as client:
        for _ in range(100):
            with pytest.raises(NotFound):
                client.select("typo")
    assert len(stub.bodies) == 2


def test_a_name_that_was_unknown_is_found_by_the_thread(stub):
    with Client(stub.url, refresh_s=0.005) as client:
        for _ in range(3):
            with pytest.raises(NotFound):
                client.select("home")
        stub.serve("a")
        stub.await_polls()
        assert client.select("home").arm == "a"


def test_only_policies_in_use_are_held_and_polled(stub, monkeypatch):
    monkeypatch.setattr(policies, "_REFUSED_IDLE_S", 0)
    for name in ("kept", "once"):
        stub.serve("a", name)
    with Client(stub.url, refresh_s=0.005, idle_s=0, experiments=["kept"]) as client:
        client.select("once")
        with pytest.raises(NotFound):
            client.select("typo")
        wait_for(lambda: list(stub.bodies[-1]["etags"]) == ["kept"])
        assert client.select("once").arm == "a"


def test_a_name_that_is_not_text_spoils_no_other(stub):
    stub.serve("a")
    with Client(stub.url, refresh_s=0.005, experiments=["home"]) as client:
        for name in ("\ud800", "x" * 201, None):
            with pytest.raises(AdpickError):
                client.select(name)
        stub.await_polls()


def test_close_gives_up_while_its_requests_still_hang(stub, monkeypatch, caplog):
    for module in (outbox, policies):
        monkeypatch.setattr(module, "_TIMEOUT_S", 3600)
    monkeypatch.setattr(outbox, "_RETRY_S", 0)
    stub.serve("a")
    with Client(stub.url, refresh_s=0.005, close_timeout_s=0.01, experiments=["home"]) as client:
        stub.answering.clear()
        client.click("x")
        wait_for(lambda: stub.events("clicks"))
    assert (client.pending, client.dropped) == (0, 1)
    assert "gave up on 1 events" in caplog.text


def test_a_process_ends_while_its_request_still_hangs(stub):
    stub.answering.clear()
    code = (
        "from selector import Client; from selector.client import outbox; outbox._TIMEOUT_S = 3600;"
        f"Client({stub.url!r}, close_timeout_s=0).click('x')"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "gave up on 1 events" in ended.stderr


def test_numbers_and_text_may_come_from_a_database_or_numpy(stub):
    stub.serve("ab")
    ads = [{"id": np.int64(1), "bid": Decimal("2.5"), "scores": {np.str_("a"): np.float32(0.5)}}]
    with Client(stub.url) as client:
        context = {"price": Decimal("9.5"), np.str_("geo"): np.str_("se")}
        decision = client.select(np.str_("home"), np.array(["a"]), np.str_("u"), context, ads)
        client.impression(decision, outcomes={"ms": np.float32(41)}, stratum=np.str_("top"))
        client.click(np.str_(decision.decision_id), Decimal("0.40"))
        for bad in (Decimal("NaN"), np.float32("inf")):
            with pytest.raises(AdpickError):
                client.click("x", bad)
    expected = {"unit": "u", "context": {"price": 9.5, "geo": "se"}, "bid": 2.5, "stratum": "top"}
    assert stub.events("impressions")[0].items() >= (expected | {"outcomes": {"ms": 41}}).items()
    assert [click["value"] for click in stub.events("clicks")] == [0.4]


async def test_outcomes_are_sent_and_an_own_id_keeps_what_the_trace_said(stub):
    stub.serve("abc")
    async with AsyncClient(stub.url) as client:
        decision = await client.select("home", arms=["a", "b"])
        client.impression(replace(decision, decision_id="own"))
        client.outcome("own", "purchase", value=Decimal(80), event_id="order-1")
        client.outcome("own", "hide")
    expected = {"restricted": True, "importance": 1, "rival": decision.rival, "rival_weight": 0.5}
    assert stub.events("impressions")[0].items() >= expected.items()
    sent = [(e["outcome"], e.get("value"), e.get("event_id")) for e in stub.events("outcomes")]
    assert sent == [("purchase", 80, "order-1"), ("hide", None, None)]
