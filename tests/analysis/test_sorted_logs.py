"""Logs whose order is that of a script's loops, and not of time."""

import numpy as np
import pytest
from msgspec.structs import replace

from selector.analysis.report import assess
from selector.experiments.experiment import Verdict
from tests.support.tallies import START, experiment_of, tally_of

pytestmark = pytest.mark.filterwarnings("error")


def log_of(arms, clicks_at, *, interleaved=False):
    """Each row's arm, and whether it was clicked. An arm is (impressions, clicks)."""
    rows = np.concatenate([np.full(shown, arm) for arm, (shown, _) in enumerate(arms)])
    places = np.concatenate([np.arange(shown) for shown, _ in arms])
    shown, clicks = np.array(arms)[rows].T
    clicked = {
        "first": places < clicks,
        "last": places >= shown - clicks,
        "evenly": places % (shown // clicks) == 0,
    }[clicks_at]
    order = np.argsort(places if interleaved else rows, kind="stable")
    return rows[order], clicked[order]


def sent(rows, clicked, seconds, phase):
    """Impressions and clicks by second, of a send that begins `phase` into its first."""
    periods = (phase + seconds * np.arange(len(rows)) / len(rows)).astype(int)
    counts = np.zeros((2, periods[-1] + 1, rows.max() + 1), int)
    np.add.at(counts[0], (periods, rows), 1)
    np.add.at(counts[1], (periods, rows), clicked)
    return counts


def assessed(shown, clicks, **changes):
    experiment = replace(experiment_of(shown.shape[1], click_window_s=2), **changes)
    return assess(experiment, tally_of(shown, clicks, width_s=1), None, START + 999, START + 999)


def assert_the_totals_decide(log, seconds):
    for phase in np.random.default_rng(0).random(8):
        shown, clicks = sent(*log, seconds, phase)
        result, rates = assessed(shown, clicks), clicks.sum(axis=0) / shown.sum(axis=0)
        assert result.warnings == []
        assert [arm.posterior.mean for arm in result.report.arms] == pytest.approx(rates, rel=0.15)
        assert result.verdict.winner == "abc"[rates.argmax()]
        assert result.report.arms[rates.argmax()].probability > 0.95


@pytest.mark.parametrize("seconds", [0.9, 2, 3, 7, 30, 200])
@pytest.mark.parametrize("clicks_at", ["first", "last", "evenly"])
@pytest.mark.parametrize(
    "arms",
    [
        [(2000, 20), (2000, 100)],
        [(2000, 100), (2000, 20)],
        [(2000, 20), (3000, 300), (2000, 60)],
    ],
)
def test_a_log_sent_arm_after_arm_is_judged_on_its_totals(arms, clicks_at, seconds):
    assert_the_totals_decide(log_of(arms, clicks_at), seconds)


@pytest.mark.parametrize("seconds", [0.9, 3, 7, 30])
@pytest.mark.parametrize("clicks_at", ["first", "last"])
@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize("arms", [[(2000, 20), (2000, 100)], [(30_000, 300), (2000, 100)]])
def test_so_is_a_burst_whose_clicks_are_all_at_one_end(arms, interleaved, clicks_at, seconds):
    assert_the_totals_decide(log_of(arms, clicks_at, interleaved=interleaved), seconds)


def test_a_sorted_log_still_counts_once_served_traffic_follows():
    log = sent(*log_of([(2000, 100), (2000, 20)], "first"), 7, 0.2)
    served = np.tile([[[20, 20]], [[1, 0]]], (1, 5, 1))
    assert assessed(*np.concatenate([log, served], axis=1)).verdict.winner == "a"


def test_an_outage_after_a_sorted_logs_verdict_is_silence():
    log = sent(*log_of([(2000, 20), (2000, 100)], "first"), 7, 0.2)
    served = np.tile([[[0, 500]], [[0, 0]]], (1, 10, 1))
    verdict = Verdict(winner="b", reason="pbest", at=START + 8)
    assert assessed(*log, verdict=verdict).warnings == []
    (warning,) = assessed(*np.concatenate([log, served], axis=1), verdict=verdict).warnings
    assert warning.kind == "click_silence"


@pytest.mark.parametrize(("level", "kind"), [(0, "click_silence"), (10, "click_surge")])
def test_trouble_in_the_first_seconds_of_served_traffic_is_still_seen(level, kind):
    shown = np.full((15, 2), 2000)
    levels = np.where(np.arange(15) < 10, 1, level)[:, None]
    result = assessed(shown, np.random.default_rng(0).binomial(shown, levels * [0.01, 0.02]))
    assert [each.kind for each in result.warnings] == [kind] and result.verdict is None
