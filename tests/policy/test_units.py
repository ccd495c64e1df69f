import random
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from scipy.stats import chi2_contingency, chisquare

from selector.experiments.experiment import Verdict
from selector.policy.choice import Policy
from selector.policy.messages import SelectRequest
from selector.policy.units import held_out
from tests.policy.making import WINS, chances, document, experiment, request

UNITS = range(20_000)
HOLDOUT = {"control": "c", "holdout": 0.2}


def decisions(of_experiment, **fields):
    policy = Policy(document(of_experiment), random.Random(1).random)
    return [policy.select(SelectRequest("home", unit=unit, **fields)) for unit in UNITS]


def sticky_arms(shares):
    frozen = experiment(list(shares), {"sticky": True}, paused_shares=shares)
    return [decision.arm for decision in decisions(frozen)]


def fit(arms, shares):
    counts = Counter(arms)
    return chisquare([counts[arm] for arm in shares], [len(arms) * p for p in shares.values()])[1]


@pytest.mark.parametrize("arms", [2, 5, 300])
def test_sticky_frequencies_match_the_probabilities(arms):
    weights = np.linspace(1, 9, arms)
    shares = {f"arm{i}": p for i, p in enumerate((weights / weights.sum()).tolist())}
    served = sticky_arms(shares)
    assert fit(served, shares) > 0.001
    assert fit(served, dict.fromkeys(shares, 1 / arms)) < 1e-9


def test_a_unit_keeps_its_arm_whatever_the_order_of_the_arms():
    assert sticky_arms(WINS) == sticky_arms(dict(reversed(WINS.items())))


@pytest.mark.parametrize(
    "after", [{"a": 0.6, "b": 0.3, "c": 0.1}, {"a": 0.4, "b": 0.3, "c": 0.1, "new": 0.2}]
)
def test_when_one_arm_gains_only_as_many_units_move_as_must(after):
    gainer = max(after, key=lambda arm: after[arm] - WINS.get(arm, 0))
    pairs = zip(sticky_arms(WINS), sticky_arms(after), strict=True)
    moved_to = [new for old, new in pairs if old != new]
    assert set(moved_to) == {gainer}
    assert len(moved_to) / len(UNITS) == approx(after[gainer] - WINS.get(gainer, 0), abs=0.01)


def test_a_shift_between_two_arms_moves_under_twice_the_least_possible():
    before = dict.fromkeys("abcdefghij", 0.1)
    after = {**before, "a": 0.15, "j": 0.05}
    moved = np.not_equal(sticky_arms(before), sticky_arms(after)).mean()
    assert 0.05 <= moved < 0.1  # Cutting one hash into ranges would move 0.45.


def test_an_integer_unit_is_the_same_as_its_digits():
    policy = Policy(document(experiment(options={"sticky": True, **HOLDOUT})))
    for unit in range(200):
        assert policy.select(request(unit=unit)).arm == policy.select(request(unit=str(unit))).arm


@pytest.mark.parametrize("unit", [None, ""])
def test_a_request_with_no_unit_is_neither_sticky_nor_held_out(unit):
    both = document(experiment(options={"sticky": True, **HOLDOUT}))
    assert chances(both, unit=unit) == approx(WINS)


@pytest.mark.parametrize("sticky", [False, True])
def test_with_a_holdout_probability_is_the_chance_over_units(sticky):
    made = decisions(experiment(options={"sticky": sticky, **HOLDOUT}))
    expected = {"a": 0.4, "b": 0.3, "c": 0.3}
    assert all(decision.probability == approx(expected[decision.arm]) for decision in made)
    served = [decision.arm for decision in made]
    assert fit(served, expected) > 0.001
    assert fit(served, WINS) < 1e-9


def test_exactly_the_held_out_units_stay_on_the_control_after_a_verdict():
    verdict = Verdict(winner="a", reason="manual", at=0.0)
    for decision in decisions(experiment(options=HOLDOUT, verdict=verdict)):
        held = held_out("home", str(decision.unit), 0.2)
        assert (decision.arm, decision.restricted) == (("c", True) if held else ("a", False))


def test_the_holdout_yields_to_a_pin_and_to_eligibility():
    pinned = decisions(experiment(options=HOLDOUT, pinned="a"))
    assert {(decision.arm, decision.probability) for decision in pinned} == {("a", 1)}
    subset = decisions(experiment(options=HOLDOUT), arms=["a", "b"])
    assert {(d.arm, round(d.probability, 9)) for d in subset} == {("a", 0.5), ("b", 0.5)}


def test_experiments_hold_out_independent_units_and_a_larger_share_keeps_them():
    def held(name, share):
        return np.array([held_out(name, str(unit), share) for unit in UNITS])

    table = np.bincount(2 * held("home", 0.2) + held("search", 0.2)).reshape(2, 2)
    assert chi2_contingency(table).pvalue > 0.001
    assert held("home", 0.3)[held("home", 0.2)].all()
