import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from selector.bandit.belief import Belief
from selector.kafka.control import ControlLog
from selector.local.adpick import Server
from selector.store.feed import Result
from selector.store.store import Store
from streams.evaluate.announcer import mirror
from tests.support.calls import act, metric, refusal, select, served
from tests.support.services import fresh_settings
from tests.support.waiting import wait_for


async def mirrored(settings):
    async with ControlLog(settings) as control, Store(settings) as store:
        await mirror(control, store)
        return control.experiments["home"]


async def teach(settings, *rates, home=None):
    """Stores a belief, as a worker would. Given the experiment, it needs no Kafka."""
    belief = Belief(np.array(rates)[:, None], np.zeros(len(rates), bool))
    home = home or await mirrored(settings)
    async with Store(settings) as store:
        await store.save([Result(home, belief)], await store.stamp())


def favourite(http):
    shares = served(http, "home")
    return max(shares, key=shares.get) if max(shares.values()) > 0.8 else None


def connect(server):
    return httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False)


async def test_select_and_the_controls_outlast_redis(kafka, own_redis, tmp_path):
    settings = fresh_settings(kafka, own_redis.url)
    args = [f"--snapshot-file={tmp_path / 'snapshot'}"]
    with Server(settings, tmp_path, args=args) as server, connect(server) as http:
        http.put("/v1/experiments/home", json={"arms": ["a", "b", "c"]}).raise_for_status()
        await teach(settings, 0.3, 0.2, 0.1)
        wait_for(lambda: favourite(http) == "a")

        own_redis.signal(signal.SIGSTOP)
        act(http, "home", "disable", arm="a").raise_for_status()
        assert favourite(http) == "b"
        wait_for(lambda: http.get("/v1/health").json()["redis_fault"])
        assert http.get("/readyz").json()["snapshot_age_s"] > 1
        assert metric(http, "adpick_snapshot_age_seconds") > 1

        own_redis.kill()
        assert server.stop() == 0
        server.start()
        assert favourite(http) == "b"
        assert refusal(http.get("/v1/experiments/home")) == (503, "unavailable")
        act(http, "home", "pause").raise_for_status()
        act(http, "home", "resume").raise_for_status()

        own_redis.start()
        await teach(settings, 0.3, 0.1, 0.2)
        wait_for(lambda: favourite(http) == "c")


async def test_select_outlasts_kafka_and_events_are_not_accepted_without_it(
    own_kafka, redis_url, tmp_path
):
    settings = fresh_settings(own_kafka.bootstrap, redis_url)
    events = {"clicks": [{"decision_id": 1}]}
    with Server(settings, tmp_path) as server, connect(server) as http:
        wait_for(lambda: http.put("/v1/experiments/home", json={"arms": ["a", "b"]}).is_success)
        assert http.post("/v1/events", json=events).status_code == 202
        home = await mirrored(settings)

        own_kafka.signal(signal.SIGSTOP)
        with ThreadPoolExecutor() as pool:
            posted = pool.submit(http.post, "/v1/events", json=events)
            paused = pool.submit(act, http, "home", "pause")
            await teach(settings, 0.1, 0.2, home=home)
            wait_for(lambda: favourite(http) == "b")
            assert refusal(posted.result()) == refusal(paused.result()) == (503, "unavailable")

        own_kafka.signal(signal.SIGCONT)
        wait_for(lambda: http.post("/v1/events", json=events).status_code == 202)
        wait_for(lambda: act(http, "home", "pin", arm="a").is_success)
        assert favourite(http) == "a"


def test_sigterm_lets_a_request_finish(stack, name, tmp_path):
    body = b'{"experiment": "%b"}' % name.encode()
    with Server(stack.settings, tmp_path) as server, connect(server) as http:
        wait_for(lambda: select(http, name).is_success)
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as slow:
            slow.sendall(
                b"POST /v1/select HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n"
                b"content-length: %d\r\n\r\n" % len(body)
            )
            assert slow.recv(4096).startswith(b"HTTP/1.1 100")
            server.signal(signal.SIGTERM)
            wait_for(lambda: not server.is_ready())
            slow.sendall(body)
            assert b'"decision_id"' in slow.makefile("rb").read()
        wait_for(lambda: server.exit_code is not None)
        assert server.exit_code == 0
