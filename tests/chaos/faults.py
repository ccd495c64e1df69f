"""Each fault strikes an installation that has one worker and flowing traffic, and leaves it so."""

import random
import re
import signal
import time

import httpx
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from tests.chaos.installation import LONG, PATIENCE_S
from tests.chaos.traffic import WINDOW_S
from tests.support.replicas import client
from tests.support.waiting import wait_for

# Every gap between two side effects of counting, in the order that they happen.
GAPS = [
    "selector.kafka.publisher:send_all during 4",  # Only some shards have a round's blocks.
    "streams.group:Member.commit before 3",  # The blocks are out, the offsets not committed.
    "streams.group:Member.commit after 3",
    "selector.kafka.publisher:Publisher.dead_letters before 5",
    "selector.store.shard:ShardStore.commit before 12",  # The dead letters are out.
    "selector.store.shard:ShardStore.commit after 12",
    "selector.store.shard:ShardStore.merge after 3",
]


def worker_killed_at_random(run):
    moments = random.Random(3)
    for _ in range(20 if LONG else 2):
        time.sleep(moments.random())  # The moment is the point.
        run.workers[-1].kill()
        run.add_worker()
        if moments.random() < 0.7:  # Otherwise it dies while starting up or catching up.
            run.wait_for_counting()


def worker_killed_in_each_gap(run):
    run.workers[-1].stop()
    for gap in GAPS:
        worker = run.add_worker(crash=gap)
        assert wait_for(lambda: worker.exit_code, PATIENCE_S) == -signal.SIGKILL, gap  # noqa: B023
    run.add_worker()


def workers_join_and_leave(run):
    first, second, third = run.workers[-1], run.add_worker(), run.add_worker()
    wait_for(lambda: all("took a shard" in each.output() for each in (second, third)), PATIENCE_S)
    run.wait_for_counting()
    assert first.stop() == 0
    run.wait_for_counting()
    second.kill()


def worker_paused_until_dropped(run):
    """The second worker takes everything over, and then the first wakes with stale state."""
    first = run.workers[-1]
    first.signal(signal.SIGSTOP)
    second = run.add_worker()
    second.wait_ready()
    wait_for(lambda: _shards(second) == run.settings.shards, PATIENCE_S)
    run.wait_for_counting()
    first.signal(signal.SIGCONT)
    wait_for(lambda: _shards(second) < run.settings.shards, PATIENCE_S)
    run.wait_for_counting()  # Which now takes both of them.
    assert first.stop() == 0


def _shards(worker):
    page = httpx.get(f"{worker.url}/metrics", trust_env=False, timeout=PATIENCE_S).text
    return float(re.search(r"^adpick_worker_shards (.*)", page, re.MULTILINE)[1])


def kafka_restarted(run):
    run.kafka.kill()
    run.kafka.start()


def redis_restarted(run):
    node = run.nodes[-1]
    with client(node) as redis:
        redis.config_set("save", "3600 1")  # It then saves when it is stopped.
    node.stop()
    node.start()


def redis_rolled_back(run):
    node = run.nodes[-1]
    with client(node) as redis:
        redis.save()
    run.wait_for_counting()
    node.kill()
    node.start()


def redis_replies_lost(run):
    run.proxy.to_lose = 6
    wait_for(lambda: run.proxy.to_lose <= 0, PATIENCE_S)


def redis_out_of_memory(run):
    with client(run.nodes[-1]) as redis:
        redis.config_set("maxmemory", 1)
        wait_for(lambda: redis.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 5)
        assert "it is full" in run.http.get("/v1/health").json()["redis_fault"]
        assert httpx.get(f"{run.workers[-1].url}/healthz", trust_env=False, timeout=60).is_success
        redis.config_set("maxmemory", 0)


def redis_wiped(run):
    with client(run.nodes[-1]) as redis:
        redis.flushall()
    wait_for(lambda: run.alerts("redis_wiped"), PATIENCE_S)
    run.workers[-1].stop()
    worker = run.add_worker()  # A new worker must not take it for a fresh start either.
    wait_for(lambda: "redis_wiped" in worker.output(), PATIENCE_S)
    assert "adpick rebuild" in run.http.get("/v1/accounting").json()["error"]["message"]
    assert "The counts are complete" in run.adpick("rebuild")


def workers_down_for_ten_windows(run):
    run.workers[-1].kill()
    time.sleep(10 * WINDOW_S + run.settings.grace_s * (3 if LONG else 0.6))  # Past the grace too.
    run.add_worker()


def clicks_far_behind(run):
    _hold_up(run, run.topics.clicks)


def impressions_far_behind(run):
    _hold_up(run, run.topics.impressions)


def outcomes_far_behind(run):
    _hold_up(run, run.topics.outcomes)


def _hold_up(run, topic):
    """An open transaction hides all that follows it, for longer than the window and the grace."""
    options = {"transactional.id": topic, "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": run.settings.kafka, **options})
    producer.init_transactions()
    producer.begin_transaction()
    for partition in run.traffic.partitions:
        producer.produce(topic, b"never committed", partition=partition)
    producer.flush()
    behind_s = (WINDOW_S + run.settings.grace_s) * (3 if LONG else 1) + 2
    wait_for(lambda: (run.http.get("/v1/health").json()["lag_s"] or 0) > behind_s, PATIENCE_S)
    producer.abort_transaction()


def partitions_added(run):
    admin, count = AdminClient({"bootstrap.servers": run.settings.kafka}), run.settings.shards + 2
    for added in admin.create_partitions(
        [NewPartitions(t, count) for t in run.topics.inputs]
    ).values():
        added.result()

    def known(topic):
        return len(run.traffic.producer.list_topics(topic).topics[topic].partitions) == count

    wait_for(lambda: all(map(known, run.topics.inputs)))
    run.traffic.partitions = [1, count - 1]
