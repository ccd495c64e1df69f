"""Through Kafka's and Redis's own failovers, counts stay exact and nothing needs a restart."""

import contextlib
import signal
import time

import httpx
import pytest

from tests.chaos import redis_nodes
from tests.chaos.installation import LONG, PATIENCE_S
from tests.support import replicas
from tests.support.waiting import wait_for

pytestmark = [
    pytest.mark.services,
    pytest.mark.skipif(not LONG, reason="`make chaos` runs it"),
    pytest.mark.timeout(4 * PATIENCE_S),
]

RECOVERY_S = 10


@contextlib.contextmanager
def flowing(run):
    run.start_traffic()
    [worker] = run.workers
    run.wait_for_counting()
    yield
    run.wait_for_counting()
    run.check()
    assert (worker.exit_code, run.server.exit_code) == (None, None)
    assert not run.alerts("data_lost")


def recovers(run, fault):
    """Call it once the leaders have moved. It sends no event that could count."""
    began, took = time.monotonic(), {}
    assert httpx.get(f"{run.workers[-1].url}/healthz", trust_env=False, timeout=60).is_success
    for action in ("pause", "resume"):
        wait_for(lambda: run.http.post(f"/v1/experiments/plain/{action}").is_success)  # noqa: B023
    took["controls"] = time.monotonic() - began
    orphans = [{"decision_id": f"{fault}-{n}"} for n in range(20)]  # For every partition.
    run.http.post("/v1/events", json={"clicks": orphans}).raise_for_status()
    run.posted["orphan"] += len(orphans)
    took["events"] = time.monotonic() - began
    run.wait_until_read()
    took["counting"] = time.monotonic() - began
    run.recoveries[fault] = took
    print(fault, {name: round(seconds, 1) for name, seconds in took.items()})


@contextlib.contextmanager
def killed(node):
    node.kill()
    try:
        yield
    finally:
        node.start()


@contextlib.contextmanager
def frozen(node):
    node.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.signal(signal.SIGCONT)


@contextlib.contextmanager
def restarted(node):
    node.stop()
    try:
        yield
    finally:
        node.start()


@pytest.mark.parametrize("fault", [frozen, killed, restarted])
def test_each_of_three_brokers_can_fail_in_turn(install_on, three_brokers, fault):
    """In turn, so that every leader, the coordinators and the controller are among them."""
    run = install_on(three_brokers, grace_s=300)  # Events wait in their producer meanwhile.
    with flowing(run):
        for id, node in three_brokers.nodes.items():
            with fault(node):
                three_brokers.wait_until_replaced(id)
                recovers(run, f"{fault.__name__}-{id}")
            three_brokers.heal()
    assert max(took["events"] for took in run.recoveries.values()) < RECOVERY_S, run.recoveries


def test_redis_can_be_switched_over_and_back(install):
    run = install(redis_nodes.replicated)
    with flowing(run):
        for old, new in (run.nodes, run.nodes[::-1]):
            replicas.switch_over(old, new)
            run.proxy.point_at(new)
            recovers(run, f"switchover-{new.port}")
            replicas.wait_in_sync(new)


def test_a_redis_failover_may_lose_writes(install):
    run = install(redis_nodes.replicated)
    old, new = run.nodes
    with flowing(run):
        with replicas.client(new) as replica:
            replica.replicaof("NO", "ONE")
        run.wait_for_counting()
        run.wait_until_read()  # All of which only the old primary has.
        old.kill()
        run.proxy.point_at(new)
        recovers(run, "failover")


def test_sentinel_can_replace_a_frozen_primary(install):
    run = install(redis_nodes.under_sentinel)
    old, new = run.nodes
    with flowing(run):
        with frozen(old):
            wait_for(lambda: replicas.role(new) == "master", PATIENCE_S)
            recovers(run, "sentinel")
        wait_for(lambda: replicas.role(old) == "slave", PATIENCE_S)
