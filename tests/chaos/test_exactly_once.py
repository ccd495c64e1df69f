"""After any fault, every count and replicate is what it would have been without it.

All traffic here has duplicates, reordering, late clicks, orphans, garbage, idle partitions,
times in 1970 and 2100, outcomes with refunds, an experiment that a template makes, and one that is
deleted. ADPICK_CHAOS=long gives each run a million events.
"""

import pytest

from tests.chaos import faults, redis_nodes
from tests.chaos.installation import EVENTS, LONG, PATIENCE_S

pytestmark = pytest.mark.timeout(4 * PATIENCE_S)

WORKERS = [faults.worker_killed_at_random, faults.workers_join_and_leave]
STALE = [faults.worker_paused_until_dropped, faults.partitions_added]
REDIS = [faults.redis_restarted, faults.redis_rolled_back, faults.redis_out_of_memory]
TIME = [
    faults.workers_down_for_ten_windows,
    faults.clicks_far_behind,
    faults.impressions_far_behind,
]
RUNS = [
    [faults.worker_killed_in_each_gap],
    [*WORKERS, *STALE],
    [faults.redis_replies_lost, *REDIS, faults.redis_wiped],
    [faults.kafka_restarted],
    TIME,
]
ON_A_CLUSTER = [[faults.worker_killed_at_random, faults.redis_rolled_back, faults.redis_wiped]]
if LONG:
    # A cluster's clients find the nodes themselves, and so pass by the proxy that loses replies.
    ON_A_CLUSTER = [[f for f in run if f is not faults.redis_replies_lost] for run in RUNS]
    RUNS = [[fault] for run in (*RUNS, [faults.outcomes_far_behind]) for fault in run]


def names(run):
    return "+".join(fault.__name__ for fault in run)


def suffer(install, run_faults, **settings):
    if faults.kafka_restarted in run_faults:
        settings["grace_s"] = 300  # Events wait in their producer while Kafka is away.
    run = install(**settings)
    run.start_traffic()
    for fault in run_faults:
        run.wait_for_counting()
        fault(run)
    run.wait_for_counting()
    run.check()
    assert not run.alerts("data_lost")


@pytest.mark.parametrize("run_faults", RUNS, ids=names)
def test_every_event_counts_exactly_once(install, run_faults):
    suffer(install, run_faults)


@pytest.mark.parametrize("run_faults", ON_A_CLUSTER, ids=names)
def test_every_event_counts_exactly_once_on_a_redis_cluster(install, run_faults):
    suffer(install, run_faults, redis=redis_nodes.cluster)


def test_a_backlog_of_many_windows_counts_as_if_it_had_been_read_live(install):
    run = install()
    events = max(EVENTS, 100_000)
    run.traffic.backfill(events, span_s=120)
    run.traffic.finish()
    run.add_worker()
    run.check()


def test_an_undisturbed_run_is_right_and_the_check_sees_a_single_wrong_event(install):
    run = install()
    run.start_traffic()
    run.check()
    shown = run.traffic.truth.shown["plain", "a"]
    shown[0] = shown[1]  # The totals may still agree; the replicates cannot.
    with pytest.raises(AssertionError):
        run.check()
