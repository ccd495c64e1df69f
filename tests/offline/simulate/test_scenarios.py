"""Short seeded runs of the scenarios in docs/method.md, where the textbook rule is the planted bug.

The bounds leave room for so few runs; `python -m benchmarks.verdicts` holds the exact targets.
"""

from dataclasses import replace

import pytest

from selector.offline.simulate.catalogue import SCENARIOS
from selector.offline.simulate.trials import simulate


def play(name, runs, policies=("adpick", "beta"), **changes):
    scenario = replace(SCENARIOS[name], **changes)
    return [simulate(scenario, policy, runs, seed=0).summary for policy in policies]


def test_the_best_click_model_wins():
    (ours,) = play("click-models", 60, ["adpick"], batch=2000)
    assert ours.stopped > 0.9 and ours.wrong_winner < 0.05 and ours.median_stop < 100_000


def test_a_cycle_fools_the_textbook_rule_and_not_ours():
    ours, beta = play("cycle", 100, batch=4000)
    assert ours.wrong_winner <= 0.08 < 0.25 < beta.wrong_winner
    assert ours.stopped > 0.4 and ours.regret < 0.9 * beta.regret


def test_a_late_arm_is_not_starved_by_clicks_that_are_still_to_come():
    ours, beta = play("late-arm", 10, batch=30_000)
    assert ours.wrong_winner == 0 and ours.final_best_share > 0.95
    assert beta.wrong_winner > 0.5


def test_intervals_allow_for_repeat_visitors():
    ours, beta = play("repeat-visitors", 100, impressions=100_000, batch=5000)
    assert ours.coverage > 0.92 and beta.coverage < 0.75


def test_identical_arms_stop_without_a_lift():
    (ours,) = play("two-identical", 100, ["adpick"])
    assert ours.stopped > 0.9 and ours.lift_established < 0.05


def test_forgetting_leaves_a_fading_arm_sooner():
    ours, beta = play("fading", 30, batch=5000)
    assert ours.regret < 0.55 * beta.regret


@pytest.mark.parametrize(("testbed", "textbook"), [("gaussian", "gaussian"), ("bernoulli", "beta")])
def test_thompson_sampling_ends_up_earning_more_than_epsilon_greedy(testbed, textbook):
    policies = ("adpick", textbook, "epsilon-greedy", "even")
    ours, theirs, greedy, even = play(testbed, 15, policies, batch=5)
    assert min(ours.final_reward, theirs.final_reward) > greedy.final_reward > even.final_reward
