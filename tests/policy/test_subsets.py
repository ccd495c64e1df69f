import numpy as np
import pytest
from pytest import approx

from selector.bandit.matching import shares, win_chances
from selector.policy import subsets
from selector.policy.propensities import Propensities
from tests.policy.making import belief, document, experiment

ARMS = 60


def worlds(generator):
    noise = generator.normal(size=(ARMS, 100))
    yield noise
    yield noise + 5 * generator.normal(size=(ARMS, 1))
    yield np.round(noise, 1)
    yield np.maximum(noise, 0.3)  # Only the lowest rates tie.
    yield np.round(noise * 2) + np.arange(ARMS)[:, None] / 1000  # Only within an arm.
    yield noise[:, :1]
    yield np.tile(noise[0, :5], (ARMS, 1))
    yield np.round(noise, 3)


@pytest.mark.parametrize("world", range(8))
@pytest.mark.parametrize(("floor", "epsilon"), [(None, 0), (0.0, 0), (0.02, 0.1), (0.5, 0)])
def test_any_list_gets_the_shares_of_matching_among_its_arms_alone(world, floor, epsilon):
    generator = np.random.default_rng(world)
    rates, measuring = list(worlds(generator))[world], generator.random(ARMS) < 0.1 * (world % 2)
    made = experiment(list(map(str, range(ARMS))), {"floor": floor})
    rules = Propensities(document(made, belief(rates, measuring.tolist(), epsilon=epsilon)))
    for length in (1, 2, 3, 5, 10, 20, 30, 45, 59, 60):
        rows = np.sort(generator.choice(ARMS, length, replace=False))
        expected = shares(rates[rows], measuring[rows], floor=floor, epsilon=epsilon)
        found = rules.among(rows.tolist(), b"")
        assert found == approx(expected.tolist(), abs=1e-9, rel=0)
        assert min(found) > 0


@pytest.mark.parametrize("max_steps", [10, 2**17])
def test_the_rates_are_sorted_again_only_if_there_are_too_many(monkeypatch, max_steps):
    calls = []
    monkeypatch.setattr(subsets, "_MAX_STEPS", max_steps)
    monkeypatch.setattr(subsets, "win_chances", lambda r: calls.append(r) or win_chances(r))
    sorted_rates = subsets.SortedRates(np.array([[1.0, 2], [2, 2], [2, 3], [1, 2]]))
    assert sorted_rates.wins([0, 1]) == approx([1 / 4, 3 / 4])
    assert len(calls) == (max_steps == 10)
