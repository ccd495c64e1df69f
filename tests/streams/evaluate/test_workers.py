"""Evaluation across real workers."""

import contextlib
import signal
import time
import uuid

import httpx
import psutil
import pytest
from redis import Redis

from selector.kafka.topics import Topics
from selector.local.adpick import Server, Worker
from selector.local.process import running
from selector.local.redis import RedisServer
from tests.support.calls import act, metric
from tests.support.services import fresh_settings
from tests.support.topics import read_topic
from tests.support.waiting import wait_for

NAMES = [f"slot-{n}" for n in range(12)]
# Faust reads each of these unless it is told not to.
FOREIGN = {"APP_VERSION": "1.4.2", "WEB_PORT": "x", "WEB_BIND": "nowhere", "BROKER_URL": "amqp://"}


class Site:
    def __init__(self, settings, redis, folder, http):
        self.settings, self.redis, self.http, self.rounds = settings, redis, http, 0
        self.workers = [Worker(settings, folder, env=FOREIGN) for _ in range(3)]

    def evaluations(self, workers):
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(connect(worker)) for worker in workers]
            return [metric(client, "adpick_worker_evaluations_total") for client in clients]

    def count_everywhere(self):
        """Returns once every experiment's stored summary has one more impression."""
        self.rounds += 1
        shown = [{"decision_id": uuid.uuid4().hex, "experiment": n, "arm": "a"} for n in NAMES]
        self.http.post("/v1/events", json={"impressions": shown}).raise_for_status()

        def listed():
            page = self.http.get("/v1/experiments?limit=50").json()
            return [each["impressions"] for each in page["experiments"]]

        wait_for(lambda: listed() == [self.rounds] * len(NAMES), 120)

    def assert_shared_evenly(self, workers):
        wait_for(lambda: {share(w) for w in workers} == {len(NAMES) // len(workers)}, 120)
        before = self.evaluations(workers)
        self.count_everywhere()
        wait_for(
            lambda: all(
                now - was >= len(NAMES) // len(workers)
                for now, was in zip(self.evaluations(workers), before, strict=True)
            )
        )

    def faults(self):
        return [fault["kind"] for fault in self.http.get("/v1/health").json()["faults"]]


def connect(process):
    return httpx.Client(base_url=process.url, timeout=60, trust_env=False)


def share(worker):
    with connect(worker) as http:
        return metric(http, "adpick_worker_experiments")


@pytest.fixture(scope="module")
def site(apache_kafka, tmp_path_factory):
    """Its first worker is running."""
    folder = tmp_path_factory.mktemp("workers")
    with RedisServer(folder) as redis:
        settings = fresh_settings(apache_kafka, redis.url, shards=6)
        with Server(settings, folder) as server, connect(server) as http:
            site = Site(settings, redis, folder, http)
            for name in NAMES:
                http.put(f"/v1/experiments/{name}", json={"arms": ["a", "b"]}).raise_for_status()
            assert site.faults() == ["worker_silent"]
            with running(site.workers[0]):
                yield site
            print(*(worker.output() for worker in site.workers if worker.log.exists()))


def test_a_worker_listens_only_where_it_is_told_whatever_its_environment(site):
    listening = [
        each.laddr
        for each in psutil.Process(site.workers[0].pid).net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
    assert listening == [("127.0.0.1", site.workers[0].port)]


def test_health_tells_of_a_frozen_worker(site):
    wait_for(lambda: not site.faults())
    site.workers[0].signal(signal.SIGSTOP)
    try:
        wait_for(lambda: site.faults() == ["worker_silent"])
        assert metric(site.http, "adpick_evaluator_lag_seconds") > 3
    finally:
        site.workers[0].signal(signal.SIGCONT)
    wait_for(lambda: not site.faults())


def test_a_passing_redis_fault_restarts_nothing(site):
    def takeovers():
        return site.workers[0].output().count('"evaluating"')

    site.count_everywhere()
    before = takeovers()
    with Redis.from_url(site.redis.url) as redis:
        redis.execute_command("ACL SETUSER default -evalsha")
        act(site.http, NAMES[0], "pin", arm="a").raise_for_status()
        wait_for(lambda: '"task": "evaluator"' in site.workers[0].output())
        redis.execute_command("ACL SETUSER default +evalsha")
    site.count_everywhere()
    assert takeovers() == before


def test_evaluation_divides_between_workers_and_a_killed_ones_share_moves(site):
    first, second, third = site.workers
    with running(second):
        site.assert_shared_evenly([first, second])
        with running(third):
            site.assert_shared_evenly([first, second, third])
            [leader] = [w for w in site.workers if '"partitions": [0' in last_takeover(w)]
            leader.kill()
            killed_at = time.time()
            act(site.http, NAMES[1], "pause").raise_for_status()
            site.assert_shared_evenly([each for each in site.workers if each is not leader])

            def announced():
                alerts = read_topic(site.settings.kafka, Topics(site.settings).alerts)
                return [a for a in alerts if a["kind"] == "paused" and a["ts"] >= killed_at]

            wait_for(announced)


def last_takeover(worker):
    return [line for line in worker.output().splitlines() if '"evaluating"' in line][-1]
