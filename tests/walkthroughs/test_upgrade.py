"""Two servers and two workers are restarted, re-keyed and cut off from Redis, under traffic."""

import contextlib
import itertools
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from selector.local.adpick import Server, Worker
from selector.local.process import running
from selector.local.redis import RedisServer
from tests.support.calls import counts, metric, select, served
from tests.support.services import fresh_settings
from tests.support.waiting import wait_for

ARMS = ["good", "poor"]


class Fleet:
    """With an ad server in front. Any request of its that fails, fails the test."""

    def __init__(self, settings, redis, folder):
        self.redis = redis
        self.workers = [Worker(settings, folder) for _ in range(2)]
        self.servers = [
            Server(settings, folder, args=["--snapshot-file", str(folder / f"snapshot-{number}")])
            for number in range(2)
        ]
        self.token = "old"
        self.sent = Counter()
        self._in_service = list(self.servers)
        self._balancer = threading.Lock()

    def client(self, process, token="admin"):
        headers = {"authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=process.url, headers=headers, timeout=60, trust_env=False, verify=False
        )

    @contextlib.contextmanager
    def traffic(self):
        done = threading.Event()

        def run():
            for turn in itertools.count():
                with self._balancer:
                    self.show_ads(self._in_service[turn % len(self._in_service)])
                if done.wait(0.05):
                    return

        with ThreadPoolExecutor(1) as pool:
            requests = pool.submit(run)
            try:
                yield
            finally:
                done.set()
            requests.result()

    def show_ads(self, server):
        with self.client(server, self.token) as http:
            reply = http.post("/v1/select/batch", json={"requests": [{"experiment": "home"}] * 50})
            shown = reply.raise_for_status().json()["decisions"]
            clicked = [each for each in shown if each["arm"] == "good"][::5]
            events = {"impressions": shown, "clicks": clicked}
            http.post("/v1/events", json=events).raise_for_status()
        self.sent.update((each["arm"], kind) for kind in events for each in events[kind])

    def roll_servers(self, client_tokens):
        for server in self.servers:
            with self._balancer:
                self._in_service.remove(server)
            assert server.stop() == 0
            server.env["ADPICK_CLIENT_TOKEN"] = client_tokens
            server.start()
            self._in_service.append(server)

    def switch_token(self, token):
        with self._balancer:
            self.token = token

    def wait_until_counted(self):
        expected = {arm: (self.sent[arm, "impressions"], self.sent[arm, "clicks"]) for arm in ARMS}
        with self.client(self.servers[0]) as http:
            wait_for(lambda: http.get("/v1/accounting").json().get("read") == self.sent.total())
            assert counts(http, "home") == expected


@pytest.fixture(scope="module")
def fleet(apache_kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with RedisServer(folder) as redis:
        settings = fresh_settings(apache_kafka, redis.url, admin_token="admin", client_token="old")
        fleet = Fleet(settings, redis, folder)
        with running(*fleet.workers, *fleet.servers):
            definition = {"arms": ARMS, "stop_threshold": None}
            with fleet.client(fleet.servers[0]) as http:
                http.put("/v1/experiments/home", json=definition).raise_for_status()
            with fleet.client(fleet.servers[1]) as http:
                wait_for(lambda: select(http, "home").is_success)
            yield fleet


def test_a_rolling_restart_with_new_tokens_fails_no_request_and_miscounts_no_event(fleet):
    with fleet.traffic():
        for worker in fleet.workers:
            assert worker.stop() == 0
            worker.start()
        fleet.roll_servers("old,new")
        fleet.switch_token("new")
        fleet.roll_servers("new")
    assert fleet.sent["good", "clicks"] > 0
    fleet.wait_until_counted()
    for server in fleet.servers:
        with fleet.client(server, "old") as http:
            assert select(http, "home").status_code == 401


def test_in_a_redis_outage_a_server_starts_from_its_file_and_workers_report_a_stall(fleet, stack):
    def stalled(worker):
        with fleet.client(worker) as http:
            assert http.get("/healthz").is_success  # A restart would not help.
            reply = http.get("/readyz")
        assert reply.is_success != bool(reply.json()["stalled"])
        return reply.json()["stalled"]

    server = fleet.servers[0]
    with fleet.client(server) as http:
        while fleet.sent["poor", "impressions"] < 1000:
            fleet.show_ads(server)
        fleet.wait_until_counted()
        wait_for(lambda: served(http, "home").get("good", 0) > 0.9)
        wait_for(lambda: not any(map(stalled, fleet.workers)))

        fleet.redis.signal(signal.SIGSTOP)
        server.stop()
        server.start()
        assert served(http, "home")["good"] > 0.9
        assert metric(http, "adpick_redis_up") == 0
        assert metric(http, "adpick_snapshot_age_seconds") > 0
        fleet.show_ads(server)

        # Neither an idle intake nor an idle worker is a stalled one.
        wait_for(lambda: all("fold" in stalled(each) for each in fleet.workers), 120)
        assert not any("intake" in stalled(each) for each in fleet.workers)
        assert stalled(stack.worker) == []

    fleet.redis.signal(signal.SIGCONT)
    wait_for(lambda: not any(map(stalled, fleet.workers)))
    fleet.wait_until_counted()
