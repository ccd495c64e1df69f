"""Guardrails, bids and borrowed evidence, from counts to reports."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from selector.bandit.rules import Guardrail, Outcome
from selector.experiments.experiment import ArmPrior, Inherits
from tests.support.tallies import START, assess_one, experiment_of, tally_of

pytestmark = pytest.mark.filterwarnings("error")

LATER = START + 86_400
SHOWN = np.full((10, 2), 10_000)
B_WINS = tally_of(SHOWN, [[100, 150]] * 10)
GUARDED = experiment_of(
    2,
    control="a",
    outcomes=(Outcome(name="hide"),),
    guardrails=(Guardrail(outcome="hide", max_lift=0.2),),
)


def with_hides(each_period):
    hides = tally_of(SHOWN, [each_period] * 10, seed=1).outcomes["value"]
    return assess_one(GUARDED, replace(B_WINS, outcomes=B_WINS.outcomes | {"hide": hides}), LATER)


def test_an_arm_that_breaches_a_guardrail_drops_to_the_floor_and_cannot_win():
    result = with_hides([50, 100])
    [warning] = result.report.warnings
    assert (warning.kind, warning.arm) == ("guardrail", "b") and "% hide" in warning.message
    breach = result.report.arms[1].guardrails[0]
    assert breach.state == "breached" and breach.lift == pytest.approx(1, abs=0.01)
    assert result.report.arms[1].probability == pytest.approx(0.0025)
    assert result.verdict.winner == "a"


def test_a_verdict_waits_for_an_open_guardrail_and_names_it():
    result = with_hides([5, 6])
    assert result.verdict is None and "guardrails: hide" in result.report.why_not_stopped


def test_a_winner_within_its_guardrails_is_promoted():
    result = with_hides([200, 200])
    assert result.report.arms[1].guardrails[0].state == "passed" and result.verdict.winner == "b"
    assert result.report.arms[1].outcomes["hide"].events == 2000


@pytest.mark.parametrize(("bids", "promoted"), [([2.0, 1.0], False), ([1.0, 1.0], True)])
def test_an_arm_that_wins_clicks_but_loses_revenue_is_not_promoted_unasked(bids, promoted):
    tally = replace(tally_of(SHOWN, [[100, 150]] * 10, value=np.array(bids)), bids=np.array([2e5]))
    result = assess_one(experiment_of(2), tally, LATER)
    assert (result.verdict.winner, result.verdict.promoted) == ("b", promoted)
    assert [arm.value for arm in result.report.arms] == [1000 * bids[0], 1500 * bids[1]]


def with_third_arm(shown, clicks, **start):
    experiment = experiment_of(3)
    heir = msgspec.structs.replace(experiment.arms[2], **start)
    experiment = msgspec.structs.replace(experiment, arms=(*experiment.arms[:2], heir))
    tally = tally_of([[10_000, 10_000, shown]] * 10, [[100, 150, clicks]] * 10)
    return assess_one(experiment, tally, LATER)


@pytest.mark.parametrize(
    "start",
    [{"inherits": Inherits(arm="b")}, {"prior": ArmPrior(impressions=20_000, clicks=300)}],
    ids=["inherits", "prior"],
)
def test_an_arm_starts_from_borrowed_evidence_but_must_earn_a_verdict(start):
    result = with_third_arm(0, 0, **start)
    heir = result.report.arms[2]
    assert heir.posterior.mean == pytest.approx(0.015, rel=0.02) and not heir.measuring
    assert result.verdict is None and "'c' has 0" in result.report.why_not_stopped


def test_an_heir_that_is_unlike_its_parent_is_judged_on_its_own():
    heir = with_third_arm(500, 2, inherits=Inherits(arm="b", weight=1)).report.arms[2]
    assert heir.posterior.mean < 0.008 and heir.probability < 0.01


def test_a_lift_is_given_over_an_arm_that_can_still_win():
    shown = np.full((10, 3), 10_000)
    tally, hides = tally_of(shown, [[120, 150, 100]] * 10), tally_of(shown, [[50, 100, 50]] * 10)
    tally = replace(tally, outcomes=tally.outcomes | {"hide": hides.outcomes["value"]})
    experiment = msgspec.structs.replace(experiment_of(3), options=GUARDED.options)
    lift = assess_one(experiment, tally, LATER).report.lift
    assert (lift.arm, lift.over) == ("a", "c")
