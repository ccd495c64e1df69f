import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from selector.bandit.matching import shares, spread, win_chances

FOUR = np.zeros(4, bool)


def by_enumeration(rates):
    """The rule as it is stated: one rate of each arm, the largest wins, ties at random."""
    draws = np.array(list(itertools.product(*rates)))
    top = draws == draws.max(axis=1, keepdims=True)
    return (top / top.sum(axis=1, keepdims=True)).mean(axis=0)


@given(arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.integers(0, 3)))
def test_win_chances_equal_those_of_every_possible_draw(rates):
    assert win_chances(rates) == pytest.approx(by_enumeration(rates), abs=1e-12)


def test_runs_side_by_side_do_not_affect_each_other():
    rates = np.random.default_rng(0).integers(0, 12, (30, 3, 4)).astype(float)
    assert win_chances(rates) == pytest.approx(np.array([by_enumeration(run) for run in rates]))


def test_a_thousand_arms_get_the_chances_of_literal_draws():
    rng = np.random.default_rng(1)
    rates = rng.normal(np.linspace(0, 12, 1000)[:, None] ** 2 / 10, 1, (1000, 100)).round(1)
    draws = rates[np.arange(1000), rng.integers(100, size=(4000, 1000))]
    winners = (draws + rng.random(draws.shape) / 100).argmax(axis=1)
    assert win_chances(rates) == pytest.approx(
        np.bincount(winners, minlength=1000) / 4000, abs=0.02
    )


def test_a_thousand_arms_that_all_tie_share_evenly():
    assert win_chances(np.zeros((1000, 100))) == pytest.approx(np.full(1000, 0.001))


def test_a_measuring_arm_gets_an_even_share_and_no_more():
    rates = np.array([[9.0], [3.0], [2.0], [1.0]])
    measuring = np.array([True, False, False, True])
    assert shares(rates, measuring, floor=0) == pytest.approx([0.25, 0.5, 0, 0.25])


def test_the_floor_lifts_only_arms_that_are_below_it():
    got = spread(np.array([0.75, 0.25, 0, 0]), FOUR, floor=0.1)
    assert got == pytest.approx([0.6, 0.2, 0.1, 0.1])


def test_what_a_cap_turns_away_goes_to_the_other_arms():
    got = spread(np.array([1.0, 0, 0, 0]), FOUR, floor=0, caps=np.array([0.55, 1, 1, 0.05]))
    assert got == pytest.approx([0.55, 0.2, 0.2, 0.05])


def test_epsilon_is_split_evenly():
    got = spread(np.array([1.0, 0, 0, 0]), FOUR, floor=0, epsilon=0.2)
    assert got == pytest.approx([0.85, 0.05, 0.05, 0.05])


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.floats(1e-6, 1)), min_size=1, max_size=8),
    st.floats(0, 0.5),
)
def test_shares_sum_to_one_within_floor_and_caps(arms, floor):
    wins, measuring, caps = map(np.array, zip(*arms, strict=True))
    got = spread(wins, measuring, floor=floor, caps=caps)
    caps = caps / min(caps.sum(), 1)
    least = np.minimum(np.where(measuring, 1, floor), np.minimum(caps, 1 / len(arms)))
    assert got.sum() == pytest.approx(1)
    assert (got <= caps + 1e-9).all() and (got >= least - 1e-9).all()
