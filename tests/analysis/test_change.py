"""Reopening: when a verdict, or the evidence before a change, is set aside."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from selector.experiments.experiment import Verdict
from tests.support.tallies import START, assess_one, experiment_of, tally_of

pytestmark = pytest.mark.filterwarnings("error")

LATER = START + 86_400
SHOWN = [[5000, 5000]] * 20 + [[1000, 99_000]] * 20
COLLAPSE = tally_of(SHOWN, [[50, 75]] * 20 + [[10, 1485]] * 15 + [[10, 148]] * 5)
WON = replace(experiment_of(2), verdict=Verdict(winner="b", reason="pbest", at=START + 200))


@pytest.mark.parametrize("experiment", [WON, experiment_of(2, stop_threshold=None)])
def test_a_leader_that_collapses_loses_its_older_evidence_with_a_warning(experiment):
    result = assess_one(experiment, COLLAPSE, LATER)
    assert result.reopening.evidence_from == START + 350
    assert ("click_drop", "b") in [(each.kind, each.arm) for each in result.report.warnings]
    after = assess_one(
        replace(experiment, verdict=None, reopened=result.reopening), COLLAPSE, LATER
    )
    assert after.report.arms[0].probability > 0.99 and after.reopening is None


def test_a_fall_that_all_arms_share_reopens_nothing():
    fall = tally_of(SHOWN, [[50, 75]] * 20 + [[10, 1485]] * 15 + [[1, 148]] * 5)
    assert assess_one(WON, fall, LATER).reopening is None


def test_a_winner_that_an_operator_named_stands():
    named = replace(WON, verdict=Verdict(winner="b", reason="manual", at=START + 200))
    assert assess_one(named, COLLAPSE, LATER).reopening is None


def test_time_alone_changes_no_conclusion():
    shown = np.array([[5000, 5000]] * 10 + [[1000, 9000]] * 2 + [[5000, 5000]] * 8)
    tally = tally_of(shown, shown * np.array([0.01] * 10 + [0.03] * 2 + [0.01] * 8)[:, None])
    soon, late = (assess_one(experiment_of(2), tally, t).report for t in (LATER, 2 * LATER))
    assert soon == late and not late.lift_established
    assert late.arms[1].pbest == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("periods", [1, 3, 10, 40])
def test_a_collapse_is_a_drop_however_late_it_is_first_seen(periods):
    shown = [[3000, 3000]] + [[200, 19_800]] * periods
    warnings = assess_one(WON, tally_of(shown, [[300, 600]] + [[20, 396]] * periods), LATER)
    assert ("click_drop", "b") in [(each.kind, each.arm) for each in warnings.report.warnings]


def test_the_level_of_traffic_that_compares_nothing_does_not_move_the_shares():
    def shares(clicks_elsewhere):
        shown = [[5000, 5000]] * 2 + [[1000, 9000]] * 4
        tally = tally_of(shown, [[48, 50]] * 2 + [[9, 90]] * 4)
        clicks, elsewhere = tally.outcomes["click"], np.array([0, 1])
        clicks = dataclasses.replace(clicks, totals=clicks.totals + clicks_elsewhere * elsewhere)
        impressions = tally.impressions + 20_000 * elsewhere
        tally = dataclasses.replace(tally, impressions=impressions, outcomes={"click": clicks})
        return assess_one(experiment_of(2), tally, LATER).report.arms[0].probability

    assert shares(100) == pytest.approx(shares(800), abs=0.03)
