"""The HTTP protocol on real sockets, in front of a snapshot that needs no service."""

import asyncio
import contextlib
import json
import socket

import pytest
import uvicorn

from selector.api import select_service
from selector.api.access import Tokens
from selector.api.adoption import Adopter
from selector.api.http import protocol
from selector.api.http.select_app import SelectApp
from selector.api.metrics import ServerMetrics
from selector.api.select_service import SelectService
from selector.api.snapshot.memory import Snapshot
from selector.experiments.templates import Template
from selector.kafka.control import ControlLog
from selector.settings import Settings
from tests.policy.making import experiment

HEAD = b"POST /v1/select HTTP/1.1\r\nhost: localhost\r\n"
PAYLOAD_BYTES = 50_000


def body_of(unit="u", arm="a"):
    return json.dumps({"experiment": "home", "unit": unit, "arms": [arm]}).encode()


def post(body, extra=b"", head=HEAD):
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (head, extra, len(body), body)


class Site:
    def __init__(self):
        snapshot, self.metrics = Snapshot(), ServerMetrics()
        arms = {"a": {}, "heavy": {"payload": "x" * PAYLOAD_BYTES}}
        snapshot.update_experiments([experiment(arms)])
        self.snapshot, self.control = snapshot, ControlLog(Settings())  # It never connects.
        service = SelectService(snapshot, Adopter(snapshot, self.control), self.metrics)
        self.app = SelectApp(service, Tokens(Settings()), self.metrics, self.slow_route)
        self.release = asyncio.Event()
        config = uvicorn.Config(
            self.app, http=protocol.SelectProtocol, interface="asgi3", lifespan="off",
            ws="none", log_config=None, proxy_headers=False, server_header=False,
        )  # fmt: skip
        self.server = uvicorn.Server(config)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.writers = []

    async def slow_route(self, scope, receive, send):
        await self.release.wait()
        headers = [(b"content-length", b"2")]
        await send({"type": "http.response.start", "status": 202, "headers": headers})
        await send({"type": "http.response.body", "body": b"{}"})

    async def send(self, data):
        reader, writer = await asyncio.open_connection(*self.listener.getsockname())
        self.writers.append(writer)
        writer.write(data)
        return reader, writer

    @property
    def connections(self):
        return list(self.server.server_state.connections)

    @property
    def through_asgi(self):
        return self.server.server_state.total_requests


@pytest.fixture
async def site(monkeypatch):
    monkeypatch.setattr(protocol, "SLICE_S", 60)
    site = Site()
    site.server.capture_signals = contextlib.nullcontext
    serving = asyncio.create_task(site.server.serve([site.listener]))
    await until(lambda: site.server.started)
    yield site
    site.release.set()
    for writer in site.writers:
        writer.transport.abort()
    serving.cancel()
    for listener in site.server.servers:
        listener.close()
    await until(lambda: not site.connections)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


async def reply(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.split(": ") for line in lines)
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return int(status.split()[1]), headers, json.loads(body or "null")


async def test_a_plain_select_skips_asgi_and_gets_the_same_reply_and_metrics(site):
    reader, _ = await site.send(post(body_of()))
    status, headers, short = await reply(reader)
    assert (status, site.through_asgi) == (200, 0)
    reader, _ = await site.send(post(body_of(), head=HEAD.replace(b"select", b"select?")))
    _, usual_headers, usual = await reply(reader)
    assert (site.through_asgi, headers.keys()) == (1, usual_headers.keys())
    assert short | {"decision_id": ""} == usual | {"decision_id": ""}
    assert site.metrics.decisions == {"home": 2}


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (post(b"{"), 400),
        (post(b""), 400),
        (post(body_of(arm="nobody")), 409),
        (post(body_of(), b"origin: http://elsewhere\r\n"), 403),
        (post(body_of(), b"host: localhost\r\n"), 400),
        (post(body_of(), head=b"POST /v1/select HTTP/1.1\r\n"), 400),
        (post(body_of(), head=HEAD.replace(b"POST", b"PUT")), 405),
    ],
)
async def test_a_bad_select_is_refused_and_counts_no_decision(site, sent, status):
    got, _, body = await reply((await site.send(sent))[0])
    assert (got, list(body), site.metrics.decisions) == (status, ["error"], {})


async def test_a_template_s_select_waits_for_no_kafka_and_obeys_a_change_meanwhile(site):
    site.control.templates["all"] = Template(name="all", match="*")
    reader, writer = await site.send(post(body_of(arm="new")))
    assert (await reply(reader))[2]["arm"] == "new"
    site.snapshot.update_experiments([experiment(revision=9, archived=True)])
    writer.write(post(body_of(arm="new")))
    assert (await reply(reader))[2]["error"]["code"] == "archived"


@pytest.mark.parametrize("slice_s", [0, 60])
async def test_pipelined_requests_are_answered_in_order(site, monkeypatch, slice_s):
    monkeypatch.setattr(protocol, "SLICE_S", slice_s)
    slow = b"GET /slow HTTP/1.1\r\nhost: localhost\r\n\r\n"
    selects = [post(body_of(unit)) for unit in "1234"]
    reader, _ = await site.send(selects[0] + slow + selects[1] + post(b"{") + b"".join(selects[2:]))
    assert (await reply(reader))[2]["unit"] == "1"
    site.release.set()
    replies = [await reply(reader) for _ in range(5)]
    assert [body.get("unit", status) for status, _, body in replies] == [202, "2", 400, "3", "4"]
    assert site.through_asgi == (5 if slice_s else 6)


async def test_a_request_may_arrive_a_byte_at_a_time(site):
    reader, writer = await site.send(b"")
    for byte in post(body_of("slow")) * 2:
        writer.write(bytes([byte]))
        await asyncio.sleep(0)
    assert [(await reply(reader))[2]["unit"] for _ in range(2)] == ["slow"] * 2


async def test_expect_is_answered_before_the_body_is_sent(site):
    body = body_of()
    reader, writer = await site.send(post(body, b"Expect: 100-continue\r\n").removesuffix(body))
    assert (await reply(reader))[0] == 100
    writer.write(body)
    assert (await reply(reader))[0] == 200


async def test_a_body_may_come_in_chunks(site):
    parts = body_of()[:9], body_of()[9:], b""
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)
    reader, _ = await site.send(HEAD + b"transfer-encoding: chunked\r\n\r\n" + chunks)
    assert (await reply(reader))[2]["arm"] == "a"


@pytest.mark.parametrize("head", [HEAD + b"connection: close\r\n", HEAD.replace(b"1.1", b"1.0")])
async def test_a_caller_that_asks_to_close_is_closed(site, head):
    reader, _ = await site.send(post(body_of(), head=head))
    assert ((await reply(reader))[0], await reader.read()) == (200, b"")


async def test_replies_to_a_slow_reader_wait_unmade_and_none_is_lost(site):
    reader, _ = await site.send(b"".join(post(body_of(n, "heavy")) for n in range(400)))
    await until(lambda: site.connections and site.connections[0].flow.write_paused)
    assert site.connections[0].transport.get_write_buffer_size() < 4 * PAYLOAD_BYTES
    assert [(await reply(reader))[2]["unit"] for _ in range(400)] == list(range(400))


async def test_draining_answers_a_half_sent_select_and_the_next_then_closes(site):
    sent = post(body_of())
    halfway, idle = await site.send(sent[:-5]), await site.send(sent)
    await reply(idle[0])
    await until(lambda: any(connection._held for connection in site.connections))
    for connection in site.connections:
        connection.retire(within=1)
    for (reader, writer), rest in [(halfway, sent[-5:]), (idle, sent)]:
        writer.write(rest)
        status, headers, _ = await reply(reader)
        assert (status, headers["connection"], await reader.read()) == (200, "close", b"")


@pytest.mark.parametrize(
    "sent", [b"", HEAD, post(body_of())[:-1], post(b" " * 10**6)[:-1]], ids=len
)
async def test_a_silent_connection_or_a_stalled_upload_is_closed(site, monkeypatch, sent):
    monkeypatch.setattr(protocol, "REQUEST_S", 0.05)
    reader, _ = await site.send(sent)
    with contextlib.suppress(ConnectionError):
        assert await reader.read() == b""
    await until(lambda: not site.connections and not site.server.server_state.tasks)


async def test_time_runs_out_for_the_idle_and_the_deaf_but_not_while_the_app_works(
    site, monkeypatch
):
    clock = [0.0]
    monkeypatch.setattr(protocol, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(protocol, "_CHECKS", 10_000)
    working, _ = await site.send(b"GET /slow HTTP/1.1\r\nhost: localhost\r\n\r\n")
    await site.send(post(body_of(arm="heavy")) * 400)
    await reply((await site.send(post(body_of())))[0])
    await until(lambda: any(each.flow.write_paused for each in site.connections))
    await site.send(b"")
    await until(lambda: len(site.connections) == 4)
    for step_s, left in [(protocol.REQUEST_S + 1, 3), (protocol.KEEP_ALIVE_S, 1)]:

        def passed(step_s=step_s, left=left):
            clock[0] += step_s * (left == 1 or not clock[0])
            return len(site.connections) == left

        await until(passed)
    site.release.set()
    assert (await reply(working))[0] == 202


async def test_other_selects_are_answered_in_the_middle_of_a_batch(site, monkeypatch):
    monkeypatch.setattr(select_service, "SLICE_S", 0)
    body = b'{"requests": [%b]}' % b",".join([body_of()] * 2000)
    batch, _ = await site.send(post(body, head=HEAD.replace(b"select", b"select/batch")))
    await until(lambda: site.metrics.decisions)
    await reply((await site.send(post(body_of())))[0])
    assert site.metrics.decisions["home"] < 2000
    assert len((await reply(batch))[2]["decisions"]) == 2000
