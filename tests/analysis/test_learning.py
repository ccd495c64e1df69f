from dataclasses import replace

import numpy as np
import pytest

from selector.analysis.learning import beliefs, decide
from selector.bandit.matching import shares, win_chances
from selector.bandit.rules import Prior
from tests.support.tallies import START, experiment_of, tally_of

pytestmark = pytest.mark.filterwarnings("error")


def believe(experiment, tally, now):
    return beliefs([experiment], decide([experiment], tally, now))[0]


def served(impressions, clicks, **options):
    tally = tally_of(impressions, clicks)
    belief = believe(experiment_of(tally.counts.shape[1], **options), tally, START)
    return shares(belief.rates, belief.measuring, floor=0, epsilon=belief.epsilon)


def posterior_of(tally, **rules):
    return decide(
        [experiment_of(tally.counts.shape[1], **rules)], tally, START
    ).known.posterior.pick(0)


@pytest.mark.parametrize("seed", range(5))
def test_on_steady_traffic_shares_are_those_of_drawing_a_stored_replicate_per_arm(seed):
    shown = np.tile([300, 500, 900, 400], (40, 1))
    tally = tally_of(shown, np.random.default_rng(seed).binomial(shown, 0.01), seed=seed)
    literal = win_chances(tally.outcomes["click"].sums[0, :, 1:] / tally.counts[0, :, 1:])
    belief = believe(experiment_of(4), tally, START)
    assert win_chances(belief.rates) == pytest.approx(literal, abs=0.02)


def test_one_click_moves_the_shares():
    assert served([1000, 1000], [0, 0]) == pytest.approx([0.5, 0.5], abs=0.01)
    assert served([1000, 1000], [0, 1])[1] > 0.6


def test_an_arm_with_no_click_in_its_first_thousand_impressions_can_still_win():
    rng, experiment, rates = np.random.default_rng(0), experiment_of(2), np.array([0.005, 0.011])
    shown, clicks = [[1000, 1000]], [[8, 0]]
    for batch in range(150):
        belief = believe(experiment, tally_of(shown, clicks, seed=batch), START)
        chances = shares(belief.rates, belief.measuring, floor=None)
        shown.append(rng.multinomial(2000, chances))
        clicks.append(rng.binomial(shown[-1], rates))
    assert chances[1] > 0.95


def test_an_arm_gains_nothing_from_having_had_the_good_hours():
    shown = np.tile([[9000, 1000], [1000, 9000]], (5, 1))
    clicks = shown * np.tile([[1.5], [0.5]], (5, 1)) * [0.010, 0.012]
    totals = clicks.sum(axis=0) / shown.sum(axis=0)
    assert totals[0] > 1.5 * totals[1]
    assert posterior_of(tally_of(shown, clicks.round())).mean == pytest.approx(
        [0.01, 0.012], rel=0.02
    )
    assert served(shown, clicks.round())[1] > 0.9


def test_impressions_too_young_to_be_clicked_do_not_count_against_a_new_arm():
    shown = [[30_000, 0]] * 50 + [[15_000, 15_000]]
    assert served(shown, [[300, 0]] * 50 + [[0, 0]])[1] > 0.25
    assert served(shown, [[300, 0]] * 50 + [[150, 0]])[1] < 0.01


@pytest.mark.parametrize("periods", [1, 10])
def test_arms_that_never_ran_together_are_not_compared(periods):
    shown = np.repeat(np.eye(3), periods, axis=0) * 40_000
    tally = tally_of(shown, shown * [0.01, 0.03, 0.02])
    assert decide([experiment_of(3)], tally, START).standing.pbest.min() > 0.3
    assert served(shown, shown * [0.01, 0.03, 0.02]).min() > 0.1


def test_more_arms_than_periods_give_the_same_answer_as_fewer():
    rng = np.random.default_rng(0)
    shown = rng.integers(500, 5000, (8, 12))
    clicks = rng.binomial(shown, 0.02 * rng.uniform(0.3, 2, (8, 1)))
    padded = [np.vstack([part, np.zeros((8, 12))]) for part in (shown, clicks)]
    few, many = posterior_of(tally_of(shown, clicks)), posterior_of(tally_of(*padded))
    assert few.mean == pytest.approx(many.mean) and few.sd == pytest.approx(many.sd)


def test_forgetting_follows_an_arm_that_has_faded():
    shown, clicks = np.full((40, 2), 5000), [[100, 50]] * 30 + [[25, 50]] * 10
    assert served(shown, clicks)[0] > 0.99
    assert served(shown, clicks, half_life_s=20)[1] > 0.99


def test_less_exploration_gives_the_leader_more():
    leader = [served([5000, 5000], [50, 58], exploration=each)[1] for each in (2, 1, 0.5)]
    assert 0.5 < leader[0] < leader[1] < leader[2]


def test_a_prior_is_so_many_clicks_at_its_rate():
    posterior = posterior_of(tally_of([1000, 0], [0, 0]), prior=Prior(clicks=20, rate=0.02))
    assert posterior.mean == pytest.approx([0.01, 0.02])


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("beta", 0.78),
        ("gaussian", 0.78),
        ("epsilon-greedy", 0.95),
        ("ucb1", 1),
        ("even", 0.5),
    ],
)
def test_each_policy_splits_traffic_by_its_own_rule(policy, expected):
    assert served([5000, 5000], [50, 58], policy=policy)[1] == pytest.approx(expected, abs=0.01)


def test_ucb1_prefers_the_arm_that_it_knows_least():
    assert served([1000, 50_000], [5, 500], policy="ucb1") == pytest.approx([1, 0])


@pytest.mark.parametrize("reward", ["click", "value"])
def test_replicates_emptied_by_an_exclusion_leave_the_periods_to_decide(reward):
    tally = tally_of([5000, 5000], [50, 70])
    emptied = {name: replace(each, sums=0 * each.sums) for name, each in tally.outcomes.items()}
    tally = replace(tally, counts=0 * tally.counts, outcomes=emptied)
    belief = believe(experiment_of(2, reward=reward), tally, START)
    assert win_chances(belief.rates)[1] == pytest.approx(0.96, abs=0.04)
