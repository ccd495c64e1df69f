"""An installation under test: its processes, its traffic, and the check that ends every run."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import orjson

from selector.kafka.admin import read_topics
from selector.kafka.topics import Topics
from selector.local.adpick import ADPICK, Server, Worker
from selector.store.store import Store
from tests.chaos.traffic import ARMS, OPTIONS, Traffic
from tests.support.waiting import wait_for

LONG = os.environ.get("ADPICK_CHAOS") == "long"
EVENTS = int(os.environ.get("ADPICK_CHAOS_EVENTS", 1_000_000 if LONG else 10_000))
PATIENCE_S = 600 if LONG else 120
DOOMED = 50  # Impressions of the experiment that is deleted.


class Installation:
    def __init__(self, settings, folder, kafka, nodes, proxy):
        self.settings, self.folder, self.topics = settings, folder, Topics(settings)
        self.kafka, self.nodes, self.proxy = kafka, nodes, proxy
        self.server = Server(settings, folder)
        self.http = httpx.Client(base_url=self.server.url, timeout=60, trust_env=False)
        self.traffic = Traffic(settings, seed=7, events=EVENTS)
        self.workers = []
        self.posted = Counter()  # What becomes of the events that a test sent by itself.
        self.recoveries, self.deleted = {}, None

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self._end)
            stack.enter_context(self.http)
            self.server.start()
            template = {"match": "templ*", "options": OPTIONS["templated"]}
            self.http.put("/v1/templates/chaos", json=template).raise_for_status()
            for name in sorted(OPTIONS.keys() - {"templated"}):
                self._define(name, OPTIONS[name])
            yield self

    def _define(self, name, options):
        self.http.put(f"/v1/experiments/{name}", json={"arms": ARMS, **options}).raise_for_status()

    def start_traffic(self):
        """Meanwhile an experiment with counts is deleted, and its name is used again."""
        self._define("reused", {})
        shown = [
            {"decision_id": f"d{n}", "experiment": "reused", "arm": "a"} for n in range(DOOMED)
        ]
        self.add_worker().wait_ready()
        self.http.post("/v1/events", json={"impressions": shown}).raise_for_status()
        self.posted["counted"] += DOOMED
        wait_for(lambda: self.accounting()["read"] == DOOMED, PATIENCE_S)
        self.deleted = self.state()["reused"][0]
        self.traffic.start()
        self.http.post("/v1/experiments/reused/archive").raise_for_status()
        self.http.delete("/v1/experiments/reused").raise_for_status()
        self._define("reused", {})

    def _end(self):
        for process in (self.server, *self.workers):
            process.kill()
            print(process.output())  # pytest shows it when the test fails.
        self.traffic.finish()

    def add_worker(self, crash=""):
        worker = Worker(self.settings, self.folder, env={"CRASH": crash})
        script = Path(__file__).with_name("hasty_worker.py")
        worker.command[: len(ADPICK)] = [sys.executable, "-P", str(script)]
        worker.launch()
        self.workers.append(worker)
        return worker

    def adpick(self, *args):
        command = [*ADPICK, *args]
        env = os.environ | self.settings.environ()
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    def accounting(self):
        reply = self.http.get("/v1/accounting")
        return reply.json() if reply.is_success else {"read": 0}

    def wait_for_counting(self):
        """Until everything sent so far is counted: the installation has recovered."""
        sent = max(self.traffic.sent, 1) + self.posted.total()
        wait_for(lambda: self.accounting()["read"] >= sent, PATIENCE_S)

    def messages(self, topic):
        async def read():
            batches = read_topics(self.settings, [topic])
            return [orjson.loads(record.value) async for batch in batches for record in batch]

        return asyncio.run(read())

    def alerts(self, kind):
        return [alert for alert in self.messages(self.topics.alerts) if alert["kind"] == kind]

    def state(self):
        """Each experiment, with its tally as stored."""

        async def read():
            async with Store(self.settings) as store:
                experiments = (await store.read_feed(0)).experiments
                return {e.name: (e, await store.tally(e, time.time())) for e in experiments}

        return asyncio.run(read())

    def wait_until_read(self):
        """Until every shard has passed this moment, and so has seen every repeated block too."""
        now = time.time()

        def caught_up():
            asked_at, lag_s = time.time(), self.http.get("/v1/health").json()["lag_s"]
            return lag_s is not None and asked_at - lag_s > now

        wait_for(caught_up, PATIENCE_S)

    def check(self):
        wait_for(lambda: self.traffic.sent >= EVENTS, PATIENCE_S)
        self.traffic.finish()
        self.wait_until_read()
        wait_for(lambda: self.state().keys() >= OPTIONS.keys(), PATIENCE_S)
        truth, accounting = self.traffic.truth, self.accounting()
        expected = truth.dispositions + self.posted
        assert accounting.pop("read") == sum(accounting.values()) == expected.total()
        accounting["orphan"] += accounting.pop("waiting")  # They wait out the grace first.
        if self.deleted:  # Where its blocks are applied again, its events are ignored.
            again = accounting["ignored"] - expected["ignored"]
            assert 0 <= again <= DOOMED
            expected.update(ignored=again, counted=-again)
            self._check_deleted()
        assert +Counter(accounting) == expected
        letters = {letter["id"] for letter in self.messages(self.topics.dead_letters)}
        assert len(letters) == truth.dispositions["rejected"]
        state = self.state()
        for name in OPTIONS:
            self._check_experiment(truth, *state[name])

    def _check_deleted(self):
        async def left():
            async with Store(self.settings) as store:
                shards = await store.shards()
                return sum([(await each.read([self.deleted])).rows[0].size for each in shards])

        assert self.http.get("/v1/experiments/reused").json()["impressions"] == 0
        wait_for(lambda: asyncio.run(left()) == 0, PATIENCE_S)

    def _check_experiment(self, truth, experiment, tally):
        path = f"/v1/experiments/{experiment.name}"
        report, stored = self.http.get(path).json(), self.http.get(f"{path}/bootstrap").json()
        scale = 1_000_000 if experiment.options.reward == "value" else 1
        arms = [arm.name for arm in experiment.arms]  # A template adds them as they come.
        assert sorted(arms) == ARMS
        for k, arm in enumerate(arms):
            counted = report["arms"][k]["impressions"], report["arms"][k]["clicks"]
            assert counted == truth.totals(experiment.name, arm)
            for outcome in experiment.options.outcomes:
                cents = truth.outcomes[experiment.name, arm, outcome.name]
                found = report["arms"][k]["outcomes"][outcome.name]
                assert (found["events"], found["total"]) == (len(cents), sum(cents) / 100)
            xx, xy = truth.moments(experiment, arm)
            assert stored["arms"][k]["counts"] == xx[1:, 0].tolist()
            assert stored["arms"][k]["sums"] == (xy[1:, 0] / scale).tolist()
            if experiment.options.features:
                assert np.array_equal(tally.xx[0, k], xx)
                assert np.array_equal(tally.xy[0, k], xy)
