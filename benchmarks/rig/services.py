"""One Apache Kafka for the whole run, and for each benchmark a new adpick with its own Redis."""

import asyncio
import contextlib
import functools
import itertools
import tempfile
import time
from pathlib import Path

import msgspec
import redis

from benchmarks.rig.cores import measured, unmeasured
from benchmarks.rig.figures import check
from benchmarks.rig.traffic import Traffic
from selector.analysis.report.summary import StoredSummary
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.kafka.admin import open_cluster
from selector.kafka.control import ControlLog
from selector.kafka.installation import provision
from selector.kafka.topics import Topics
from selector.local.adpick import Server, Worker
from selector.local.kafka import ApacheKafka
from selector.local.redis import RedisServer
from selector.settings import Settings
from selector.store.store import Store

PATIENCE_S = 180


class Rig:
    def __init__(self, quick, experiments):
        self.quick = quick
        self.experiments = experiments or self.size(100_000, 200)  # In `scale`.
        self.rounds = self.size(3, 1)
        self._exits = contextlib.ExitStack()
        self._numbers = itertools.count()
        folder = tempfile.TemporaryDirectory(prefix="adpick-bench-")
        self.folder = Path(self._exits.enter_context(folder))

    def close(self):
        self._exits.close()

    def size(self, full, quick):
        return quick if self.quick else full

    @functools.cached_property
    def kafka(self):
        broker = ApacheKafka(self.folder / "kafka")
        self._exits.callback(broker.kill)
        broker.start()
        return broker

    def new_topics(self, **settings):
        """Default settings, whatever the environment says, on a prefix whose topics exist."""
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        own = {"kafka": self.kafka.bootstrap, "prefix": f"bench{next(self._numbers)}"}
        made = Settings(**defaults | own | settings)
        asyncio.run(_create_topics(made))
        return made

    @contextlib.contextmanager
    def trained(self, experiments, events, contexts=(None,)):
        """An installation that has learned from that many events. Only its Redis is running."""
        with self.installation(experiments, place=unmeasured) as adpick:
            with measured(adpick.worker):
                adpick.await_reported(Traffic(adpick.settings, experiments, contexts).send(events))
                adpick.worker.stop()
            yield adpick

    @contextlib.contextmanager
    def installation(self, experiments, place=measured, **settings):
        """`experiments` maps names to specs. `place` says where Redis runs."""
        with (
            place(RedisServer(self.folder / "redis")) as server,
            asyncio.Runner() as runner,
        ):
            made = self.new_topics(redis=server.url, **settings)
            store = Store(made, timeout_s=PATIENCE_S)
            try:
                runner.run(_define(made, store, experiments))
                yield Installation(
                    made, server, self.folder / made.prefix, store, runner.run, list(experiments)
                )
            finally:
                runner.run(store.__aexit__())


class Installation:
    """Its worker and server are not started: each benchmark places them."""

    def __init__(self, settings, redis_server, folder, store, run, names):
        self.settings, self.redis, self.names = settings, redis_server, names
        self.worker, self.server = Worker(settings, folder), Server(settings, folder)
        self._store, self._run = store, run

    def progress(self):
        return self._run(self._store.progress())

    def summaries(self, names=None):
        """What the evaluator last stored of these experiments, or of all."""
        stored = self._run(self._store.summaries(list(names or self.names)))
        return {
            each.summary.name: each.summary for each in map(StoredSummary.decode, stored) if each
        }

    def rows(self, experiments):
        return self._run(self._store.rows(experiments))

    def experiments(self):
        return self._run(self._store.read_feed(0)).experiments

    def redis_bytes(self):
        with redis.Redis.from_url(self.redis.url) as client:
            return client.info("memory")["used_memory"]

    def await_counted(self, sent):
        """Every event must be read, and have the disposition that it was made to have."""
        wait_until(lambda: self.progress().accounting["read"] >= sent.events, self.worker)
        found = {name: count for name, count in self.progress().accounting.items() if count}
        wanted = {"read": sent.events, "counted": sent.impressions + sent.clicks}
        wanted |= {"duplicate": sent.copies} if sent.copies else {}
        check(found == wanted, f"the accounting is {found}, not {wanted}")

    def await_reported(self, sent):
        """The evaluator has assessed every event."""

        def reported():
            return sum(each.impressions + each.clicks for each in self.summaries().values())

        self.await_counted(sent)
        every_s = max(0.25, len(self.names) / 20_000)  # Reading them all takes Redis's time too.
        wait_until(lambda: reported() == sent.impressions + sent.clicks, self.worker, every_s)


def wait_until(condition, process, every_s=0.02):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        process.check()
        check(time.monotonic() < deadline, f"{process.name} was not done in {PATIENCE_S} s")
        time.sleep(every_s)


async def _create_topics(settings):
    async with open_cluster(settings) as cluster:
        await cluster.create(Topics(settings).plan(settings.shards))


async def _define(settings, store, experiments):
    def create(name, spec):
        checked = msgspec.convert(spec, Spec)
        return log.change(name, "apply", lambda _: apply_spec(None, name, checked, now, set()))

    now = time.time()
    async with ControlLog(settings) as log:
        await provision(log, store)
        await asyncio.gather(*itertools.starmap(create, experiments.items()))
        await store.mirror(list(log.experiments.values()))
