from dataclasses import replace as with_counts

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from selector.analysis.report import Report, assess
from selector.bandit.contextual.features import Feature
from selector.experiments.experiment import Verdict
from tests.support.tallies import START, experiment_of, tally_of

pytestmark = pytest.mark.filterwarnings("error")

LATER = START + 86_400
CLEAR = tally_of(np.full((10, 2), 1000), [[10, 30]] * 10)


def assessed(tally=CLEAR, experiment=None, watermark=LATER, held=None, **options):
    experiment = experiment or experiment_of(tally.counts.shape[1], **options)
    return assess([experiment], tally, held, LATER, watermark)[0]


def with_arm(experiment, row, **changes):
    arms = list(experiment.arms)
    arms[row] = replace(arms[row], **changes)
    return replace(experiment, arms=tuple(arms))


def with_one_unit(tally, row, clicks, value):
    """Adds a unit that clicked every one of its impressions, spread evenly over the periods."""
    joined = np.r_[1, np.arange(100) % 2] * np.eye(tally.counts.shape[1])[row][:, None]
    added = np.diff(np.linspace(0, clicks, tally.starts_s.size + 1).astype(int))[:, None]
    added = added * joined[:, 0]

    def more(counts, value):
        return with_counts(
            counts,
            events=counts.events + added,
            totals=counts.totals + added * value,
            compared=counts.compared + added[:, None] * value,
            roots=counts.roots + added.sum(axis=0) * value**0.5,
            sums=counts.sums + clicks * value * joined,
        )

    return with_counts(
        tally,
        impressions=tally.impressions + added,
        compared=tally.compared + added[:, None],
        counts=tally.counts + clicks * joined,
        outcomes={n: more(c, value if n == "value" else 1) for n, c in tally.outcomes.items()},
    )


def test_a_clear_winner_is_picked_with_its_evidence():
    verdict = assessed().verdict
    assert (verdict.winner, verdict.reason, verdict.at, verdict.promoted) == (
        "b",
        "pbest",
        LATER,
        True,
    )
    assert 1.8 < verdict.evidence["lift"] < 2  # It allows for having been picked.
    assert verdict.evidence["lift_established"] and verdict.evidence["clicks"] == 400


def test_arms_that_are_alike_stop_without_claiming_a_lift():
    verdict = assessed(tally_of([500_000, 500_000], [5000, 5020])).verdict
    assert verdict.reason == "no_difference" and not verdict.evidence["lift_established"]


def test_serving_uses_open_click_windows_and_a_verdict_does_not():
    early = assessed(watermark=START + 1809)
    assert early.verdict is None and "click window of 1,800 s" in early.report.why_not_stopped
    assert early.report.state == "running" and early.report.arms[1].probability > 0.95
    assert not early.report.lift_established
    assert assessed(watermark=START + 1900).verdict.winner == "b"


def test_an_arm_whose_clicks_are_slow_does_not_lose():
    tally = tally_of(np.full((40, 2), 2000), [[20, 22]] * 5 + [[20, 1]] * 35)
    assert assessed(tally, watermark=START + 1850).verdict is None
    assert assessed(tally).verdict.winner == "a"


@pytest.mark.parametrize(
    ("experiment", "reason"),
    [
        (experiment_of(2, stop_threshold=None), "stop_threshold is null"),
        (experiment_of(2, min_duration_s=100_000), "min_duration_s"),
        (experiment_of(2, practical_difference=1e-5), "100,000 impressions"),
        (experiment_of(2, features=(Feature(name="os", categories=("x", "y")),)), "no single"),
        (replace(experiment_of(2), paused_shares={"a": 0.5, "b": 0.5}), "paused"),
        (replace(experiment_of(2), pinned="a"), "pinned to 'a'"),
        (replace(experiment_of(2), resumed_at=START + 95), "new impressions"),
        (with_arm(experiment_of(2), 0, disabled=True), "only one live arm"),
    ],
)
def test_the_report_says_why_a_clear_winner_is_not_picked(experiment, reason):
    result = assessed(experiment=experiment)
    assert result.verdict is None and reason in result.report.why_not_stopped


def test_a_resumed_experiment_stops_again_on_new_data():
    assert assessed(experiment=replace(experiment_of(2), resumed_at=START + 80)).verdict


def test_an_experiment_that_only_observes_still_reaches_a_verdict():
    result = assessed(mode="observe", control="a")
    assert result.verdict.winner == "b" and result.report.arms[0].probability == 1


def test_a_verdict_stands_against_later_data():
    verdict = Verdict(winner="a", reason="manual", at=START)
    result = assessed(experiment=replace(experiment_of(2), verdict=verdict))
    assert result.verdict is None and result.report.arms[0].probability == 1
    assert (result.report.state, result.report.winner) == ("stopped", "a")


def test_a_verdict_that_waits_for_an_operator_is_made_once():
    experiment = experiment_of(2, on_verdict="alert")
    verdict = assessed(experiment=experiment).verdict
    waiting = assessed(experiment=replace(experiment, verdict=verdict))
    assert not verdict.promoted and waiting.verdict is None
    assert waiting.report.state == "running" and "operator" in waiting.report.why_not_stopped


def test_an_archived_experiment_gets_no_verdict():
    result = assessed(experiment=replace(experiment_of(2), archived=True))
    assert result.verdict is None and result.report.state == "archived"


@pytest.mark.parametrize("change", ["retired", "disabled"])
def test_an_arm_that_is_not_live_keeps_its_counts_and_cannot_win(change):
    tally = tally_of(np.full((10, 3), 1000), [[90, 10, 30]] * 10)
    result = assessed(tally, with_arm(experiment_of(3), 0, **{change: True}))
    gone = result.report.arms[0]
    assert (gone.clicks, gone.pbest, gone.probability, getattr(gone, change)) == (900, 0, 0, True)
    assert result.verdict.winner == result.report.leader == "c"


def test_one_unit_that_clicks_everything_crowns_nothing():
    alike = tally_of(np.full((10, 2), 1000), [[10, 10]] * 10)
    assert assessed(with_one_unit(alike, 0, clicks=2000, value=1)).verdict is None
    assert assessed(tally_of([[1200, 1000]] * 10, [[210, 10]] * 10)).verdict.winner == "a"


def test_one_huge_value_crowns_nothing():
    assert assessed(reward="value").verdict.winner == "b"
    result = assessed(with_one_unit(CLEAR, 0, clicks=1, value=1e7), reward="value")
    assert result.verdict is None and result.report.arms[0].pbest < 0.9
    assert result.report.arms[0].value == 1e7 + 100


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_currency_of_values_changes_nothing(unit):
    tally = tally_of([9000, 9000], [90, 105])
    scaled = tally_of([9000, 9000], [90, 105], value=unit)
    ours, theirs = (assessed(each, reward="value").report.arms[1] for each in (tally, scaled))
    assert (ours.pbest, ours.probability) == pytest.approx((theirs.pbest, theirs.probability))


def test_of_two_losses_the_smaller_wins():
    losses = tally_of(np.full((10, 2), 1000), [[10, 30]] * 10, value=-1)
    assert assessed(losses, reward="value").verdict.winner == "a"


def test_lift_is_over_the_control_if_there_is_one():
    tally = tally_of([50_000] * 3, [500, 990, 1000])
    over_runner_up, over_control = assessed(tally).report, assessed(tally, control="a").report
    assert (over_runner_up.lift.over, over_runner_up.lift_established) == ("b", False)
    assert (over_control.lift.over, over_control.lift_established) == ("a", True)
    assert over_control.lift.interval[0] < 1 < over_control.lift.interval[1]


def test_clicks_gained_are_those_beyond_an_even_split():
    report = assessed(tally_of([10_000, 90_000], [100, 2700], probabilities=[0.1, 0.9])).report
    assert report.clicks_gained == pytest.approx(2800 - 2000, rel=0.01)


def test_the_holdout_gives_the_lift_of_all_other_traffic():
    held = tally_of([[1000]] * 8 + [[0]] * 2, [[10]] * 8 + [[0]] * 2)
    holdout = assessed(held=held, holdout=0.1).report.holdout
    assert (holdout.impressions, holdout.clicks, holdout.lift_established) == (8000, 80, True)
    assert holdout.lift == pytest.approx(1, abs=0.05)


@given(
    st.tuples(st.integers(1, 8), st.integers(1, 4)).flatmap(
        lambda shape: st.tuples(
            arrays(np.int64, shape, elements=st.sampled_from([0, 1, 2000, 10**9])),
            arrays(float, shape, elements=st.sampled_from([0, 0.01, 1])),
        )
    ),
    st.sampled_from(["click", "value"]),
    st.sampled_from([None, 0.001, 30]),
)
def test_any_counts_give_a_report_of_finite_numbers(counts, reward, half_life_s):
    shown, rates = counts
    tally = tally_of(shown, shown * rates, probabilities=0.5)
    result = assessed(tally, reward=reward, half_life_s=half_life_s)
    # JSON has no NaN, so one would come back as a null where a number belongs.
    report = msgspec.json.decode(msgspec.json.encode(result.report), type=Report)
    assert report == result.report and np.isfinite(result.belief.rates).all()
    assert sum(arm.pbest for arm in report.arms) == pytest.approx(1)
    assert sum(arm.probability for arm in report.arms) == pytest.approx(1)


@pytest.mark.parametrize(
    ("shown", "clicks", "stops"),
    [([5000, 5000, 100_000], [35, 36, 1000], True), ([100_000, 100_000], [923, 1000], False)],
    ids=["two rivals", "one rival"],
)
def test_one_rival_may_not_take_the_whole_error(shown, clicks, stops):
    result = assessed(tally_of(shown, clicks))
    assert 0.95 < result.report.arms[-1].pbest < 0.965
    assert (result.verdict is not None) == stops


def test_a_verdict_waits_until_the_impressions_span_a_day_and_says_how_long():
    report = assessed(min_duration_s=86_400).report
    assert "min_duration_s" in report.why_not_stopped and report.days_to_verdict == 1
    day = tally_of(np.full((10, 2), 1000), [[10, 30]] * 10, width_s=8640)
    assert assessed(day, watermark=2 * LATER, min_duration_s=86_400).verdict.winner == "b"


def test_the_tolerance_sets_what_is_no_difference():
    near = tally_of([50_000, 50_000], [490, 500])
    assert assessed(near).verdict is None
    assert assessed(near, tolerance=0.2).verdict.reason == "no_difference"
