"""One verdict, and its alert, whatever happens to the judges."""

import asyncio
import contextlib
import signal
import time

from streams.evaluate.evaluator import Judge
from streams.wiring import Wiring
from tests.chaos.installation import PATIENCE_S
from tests.support.topics import publish
from tests.support.waiting import eventually, wait_for


def decided_but_unjudged(install):
    """Clear counts whose click windows have closed, a threshold, and no worker."""
    run, arms = install(grace_s=300), ["good", "poor"]
    spec = {"arms": arms, "click_window_s": 2}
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
    return [each for each in run.messages(run.topics.control) if each.get("action") == "verdict"]


def test_the_stopped_alert_survives_crashes_and_repeats_only_with_its_id(install):
    run = decided_but_unjudged(install)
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


def test_overlapping_judges_give_one_verdict(install):
    run = decided_but_unjudged(install)

    async def judge_together():
        async with contextlib.AsyncExitStack() as stack:
            leaders = [Wiring(run.settings, owned={0}) for _ in range(3)]
            for wiring in leaders:
                await stack.enter_async_context(wiring)
                await stack.enter_async_context(wiring.control)
            judging = asyncio.gather(*(Judge(wiring).run() for wiring in leaders))
            await eventually(lambda: all(w.control.experiments["home"].verdict for w in leaders))
            for wiring in leaders:
                wiring.owned = set()
            await judging
            return {repr(wiring.control.experiments["home"]) for wiring in leaders}

    assert len(asyncio.run(judge_together())) == 1
    run.add_worker()
    wait_for(lambda: run.alerts("stopped"), PATIENCE_S)
    assert run.http.get("/v1/experiments/home").json()["revision"] == 3
    assert len(run.alerts("stopped")) == 1
