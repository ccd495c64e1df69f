"""What becomes of an assessment, against real Kafka and Redis."""

import contextlib

import numpy as np
import pytest

from selector.kafka.control import ControlLog
from selector.kafka.publisher import Publisher
from selector.kafka.topics import Topics
from selector.store.store import Store
from streams.alerter import Alerter
from streams.evaluate.outlets import Outlets
from tests.support.tallies import START, assess_one, experiment_of, tally_of
from tests.support.topics import read_topic

LATER = START + 86_400


@pytest.fixture
async def outlets(settings):
    async with contextlib.AsyncExitStack() as stack:
        control, store, publisher = [
            await stack.enter_async_context(part(settings))
            for part in (ControlLog, Store, Publisher)
        ]
        yield Outlets(Topics(settings).pbest, control, store, publisher, Alerter(publisher))


async def create(outlets, **options):
    return await outlets.control.change("home", "apply", lambda _: experiment_of(2, **options))


async def report(outlets, experiment, *phases):
    """Each phase gives the two arms' rates for 40 periods."""
    rates = np.repeat(phases, 40, axis=0)
    shown = np.full(rates.shape, 5000)
    tally = tally_of(shown, np.random.default_rng(1).binomial(shown, rates))
    assessment = assess_one(experiment, tally, LATER)
    await outlets.report([(experiment, assessment)], await outlets.store.stamp(), LATER)
    return outlets.control.experiments["home"]


async def test_older_evidence_is_set_aside_even_with_stopping_off(outlets):
    experiment = await create(outlets, stop_threshold=None)
    found = await report(outlets, experiment, (0.05, 0.03), (0.05, 0.03), (0.04, 0.055))
    assert found.revision == 2 and found.verdict is None
    assert abs(found.reopened.evidence_from - (START + 800)) <= 20


async def test_a_verdict_is_recorded_once_and_reopened_when_its_winner_fades(outlets):
    experiment = await create(outlets)
    stopped = await report(outlets, experiment, (0.05, 0.03))
    assert await report(outlets, experiment, (0.03, 0.05)) == stopped  # By a stale evaluator.
    reopened = await report(outlets, stopped, (0.05, 0.03), (0.05, 0.03), (0.04, 0.055))
    assert (stopped.verdict.winner, reopened.verdict, reopened.reopened.winner) == ("a", None, "a")


async def test_a_warning_is_an_alert_and_a_flag_and_an_unchanged_report_goes_out_once(
    outlets, settings
):
    experiment, topics = await create(outlets, stop_threshold=None), Topics(settings)
    for _ in range(2):
        await report(outlets, experiment, (0.05, 0.03), (0.05, 0.03), (0.05, 0.004))
    [published], alerts = (read_topic(settings.kafka, t) for t in (topics.pbest, topics.alerts))
    kinds = [warning["kind"] for warning in published["warnings"]]
    assert "click_drop" in kinds
    assert [(a["kind"], a["experiment"], a["arm"]) for a in alerts] == [
        (kind, "home", "b") for kind in kinds
    ]
    assert list((await outlets.store.read_feed(0)).flags["home"].warnings) == kinds
