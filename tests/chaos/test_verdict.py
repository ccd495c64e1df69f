"""One verdict, and its alert, whatever happens to the evaluators."""

import asyncio
import signal
import time

from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.store.connection import WORKER_TIMEOUT_S
from selector.store.store import Store
from streams.alerter import Alerter
from streams.evaluate.evaluator import Evaluator
from streams.evaluate.outlets import Outlets
from streams.health import WorkerHealth
from tests.chaos.installation import PATIENCE_S
from tests.support.topics import publish
from tests.support.waiting import eventually, wait_for


def decided_but_unevaluated(install):
    """Clear counts whose click windows have closed, a threshold, and no worker."""
    run, arms = install(grace_s=300), ["good", "poor"]
    spec = {"arms": arms, "click_window_s": 2, "min_duration_s": 0}
    run.http.put("/v1/experiments/home", json=spec | {"stop_threshold": None}).raise_for_status()
    shown = [{"decision_id": n, "experiment": "home", "arm": arms[n % 2]} for n in range(6000)]
    clicks = [{"decision_id": n} for n in (*range(0, 6000, 20), *range(1, 6000, 200))]
    at = time.time() - 10
    publish(run.settings.kafka, run.topics.impressions, shown, at)
    publish(run.settings.kafka, run.topics.clicks, clicks, at)
    worker = run.add_worker()
    run.wait_until_read()
    worker.stop()
    run.http.put("/v1/experiments/home", json=spec).raise_for_status()
    return run


def verdicts(run):
    entries = [each.get("entry", {}) for each in run.messages(run.topics.control)]
    return [each for each in entries if each.get("action") == "verdict"]


def test_the_stopped_alert_survives_crashes_and_repeats_only_with_its_id(install):
    run = decided_but_unevaluated(install)
    for sent, when in enumerate(["before", "after"]):
        worker = run.add_worker(
            crash=f'selector.kafka.publisher:send_all {when} 1 "kind":"stopped"'
        )
        assert wait_for(lambda: worker.exit_code, PATIENCE_S) == -signal.SIGKILL  # noqa: B023
        assert len(run.alerts("stopped")) == sent
    run.add_worker()
    wait_for(lambda: len(run.alerts("stopped")) == 2, PATIENCE_S)
    first, repeat = run.alerts("stopped")
    assert first == repeat
    assert (first["winner"], len(verdicts(run))) == ("good", 1)


def test_overlapping_evaluators_give_one_verdict(install):
    run = decided_but_unevaluated(install)

    async def evaluate_until_verdict(all_ready):
        async with (
            ControlLog(run.settings) as control,
            Store(run.settings, WORKER_TIMEOUT_S) as store,
            Publisher(run.settings) as publisher,
        ):
            outlets = Outlets(run.topics.pbest, control, store, publisher, Alerter(publisher))
            evaluator = Evaluator(control, store, outlets, WorkerHealth(), lambda: False)
            await all_ready.wait()
            evaluator.assign([0], partitions=1)
            async with asyncio.TaskGroup() as group:
                jobs = [group.create_task(job()) for job in evaluator.jobs()]
                await eventually(lambda: control.experiments["home"].verdict, PATIENCE_S)
                for job in jobs:
                    job.cancel()
            return repr(control.experiments["home"])

    async def evaluate_together():
        all_ready = asyncio.Barrier(3)
        async with asyncio.timeout(PATIENCE_S):
            return set(await asyncio.gather(*(evaluate_until_verdict(all_ready) for _ in range(3))))

    assert len(asyncio.run(evaluate_together())) == 1
    run.add_worker()
    wait_for(lambda: run.alerts("stopped"), PATIENCE_S)
    assert run.http.get("/v1/experiments/home").json()["revision"] == 3
    assert len(run.alerts("stopped")) == 1
