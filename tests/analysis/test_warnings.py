import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.tallies import START, assess_one, experiment_of, tally_of

PERIODS = 60
END = START + 10 * PERIODS
RATES = np.array([0.005, 0.007, 0.011])
TIME = np.arange(PERIODS)[:, None]


def assessed(levels=1, *, size=3000, seed=0, seen=1, experiment=None, watermark=END + 1800):
    """Traffic whose probabilities wander. `levels` scales rates, `seen` the impressions logged."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet([0.7] * 3, PERIODS) * 0.97 + 0.01
    shown = rng.binomial(rng.multinomial(size, chances), seen)
    tally = tally_of(shown, rng.binomial(shown, RATES * levels), seed=seed, probabilities=chances)
    return assess_one(experiment or experiment_of(3), tally, watermark)


def warned(*args, **kwargs):
    return [(each.kind, each.arm) for each in assessed(*args, **kwargs).report.warnings]


@pytest.mark.parametrize("size", [100, 3000, 1_000_000])
@pytest.mark.parametrize(
    "levels",
    [1, 1 - 0.5 * np.cos(TIME / 3), 1 + 0.5 * np.cos(TIME / 15), np.where(TIME < 30, 1, 0.5)],
    ids=["steady", "cycle", "slow-cycle", "halving"],
)
def test_ordinary_traffic_raises_no_warning(levels, size):
    assert not any(warned(levels, size=size, seed=seed) for seed in range(25))


def test_silence_holds_the_verdict():
    assert assessed().verdict
    result = assessed(TIME < 55)
    assert [each.kind for each in result.report.warnings] == ["click_silence"]
    assert result.verdict is None and "on hold" in result.report.why_not_stopped


def test_clicks_that_are_merely_on_their_way_are_no_silence():
    assert warned(TIME < 55, size=1_000_000, watermark=END) == []


def test_never_a_click_is_silence_too():
    assert warned(0) == [("click_silence", None)]
    assert warned(0, size=100) == []


def test_a_surge_on_one_arm_holds_the_verdict_after_it_has_passed():
    result = assessed(np.where((TIME // 3 == 10) & (np.arange(3) == 0), 30, 1))
    (surge,) = (each for each in result.report.warnings if each.kind == "click_surge")
    assert surge.arm == "a" and result.verdict is None


def test_a_surge_on_all_arms_names_none():
    assert warned(np.where(TIME >= 57, 10, 1)) == [("click_surge", None)]


def test_an_arm_that_had_no_click_at_first_is_no_surge_when_it_wins():
    tally = tally_of([[1000, 1000]] + [[2000, 2000]] * 5, [[10, 0]] + [[20, 200]] * 5)
    assert assess_one(experiment_of(2), tally, END + 1800).verdict.winner == "b"


def test_an_arm_that_fades_alone_is_tiring_and_holds_nothing():
    result = assessed(np.where((TIME > 30) & (np.arange(3) == 2), 0.4, 1), size=20_000)
    assert [(each.kind, each.arm) for each in result.report.warnings] == [("tiring_arm", "c")]
    assert "on hold" not in result.report.why_not_stopped


@pytest.mark.parametrize("share", [0, 0.7])
def test_lost_impressions_are_a_mismatch(share):
    assert warned(seen=[1, share, 1]) == [("traffic_mismatch", "b")]


def test_traffic_from_before_a_change_is_no_mismatch():
    enabled = replace(experiment_of(3), revision=3, changed_at=START + 300)
    seen = np.where((TIME < 30) & (np.arange(3) == 1), 0, 1)
    assert warned(seen=seen) == [("traffic_mismatch", "b")]
    assert warned(seen=seen, experiment=enabled) == []


def test_a_backlog_that_is_keyed_by_arm_is_no_mismatch():
    seen = np.where((TIME >= 30) & (np.arange(3) == 1), 0, 1)
    assert warned(seen=seen, watermark=START + 300) == []
