import numpy as np
import pytest
from msgspec.structs import replace

from selector.bandit.belief import Belief
from selector.bandit.contextual.features import Feature, encode
from selector.bandit.contextual.linear import Ensemble
from selector.bandit.matching import spread
from selector.policy.choice import Policy
from selector.policy.document import build_document
from selector.policy.messages import SelectRequest
from tests.support.tallies import START, experiment_of

HOUR = Feature(name="hour", min=0, max=24)


def test_an_arm_that_seven_of_ten_members_prefer_gets_seven_tenths():
    models = np.zeros((10, 2, 2))
    models[:, 0, 1] = [1] * 7 + [-1] * 3
    assert Ensemble(models).wins(b"\x05").tolist() == pytest.approx([0.7, 0.3])
    assert Ensemble(models).wins(b"\xfb").tolist() == pytest.approx([0.3, 0.7])


def test_tied_arms_share_a_members_vote_and_ineligible_ones_get_none():
    ensemble = Ensemble(np.array([[[1], [1], [1]], [[0], [2], [3]]], float))
    assert ensemble.wins(b"").tolist() == pytest.approx([1 / 6, 1 / 6, 4 / 6])
    assert ensemble.wins(b"", [1, 0]).tolist() == pytest.approx([3 / 4, 1 / 4])


@pytest.mark.parametrize("measuring", [[], [1], [0, 1]])
def test_contexts_that_share_cached_chances_still_get_their_own_exact_probability(measuring):
    rng = np.random.default_rng(0)
    models = rng.integers(-9, 9, (10, 4, 2)) * np.array([64.0, 1.0])
    flags = np.isin(range(4), measuring)
    belief = Belief(np.zeros((4, 10)), flags, models=models)
    policy = Policy(build_document(experiment_of(4, features=(HOUR,)), belief, START))
    for hour in rng.uniform(0, 24, 400).tolist():
        rows = np.sort(rng.choice(4, rng.integers(2, 5), replace=False))
        names = ["abcd"[row] for row in rows]
        request = SelectRequest("home", context={"hour": hour})
        decision = policy.select(request if len(rows) == 4 else replace(request, arms=names))
        wins, drawn = np.zeros(len(rows)), ~flags[rows]
        if drawn.any():
            wins[drawn] = Ensemble(models).wins(encode([HOUR], request.context), rows[drawn])
        expected = spread(wins, flags[rows], floor=None)[names.index(decision.arm)]
        assert decision.probability == pytest.approx(expected)
