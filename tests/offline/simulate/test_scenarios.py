"""Short seeded runs of the scenarios in docs/method.md, where the textbook rule is the planted bug.

The bounds leave room for so few runs; `python -m benchmarks.verdicts` holds the exact targets.
"""

from dataclasses import replace

import pytest

from selector.bandit.inference.estimate import Estimate
from selector.offline.simulate.catalogue import SCENARIOS
from selector.offline.simulate.trials import simulate


def play(name, runs, policies=("adpick", "beta"), **changes):
    scenario = replace(SCENARIOS[name], **changes)
    return [simulate(scenario, policy, runs, seed=0).summary for policy in policies]


def test_the_best_click_model_wins():
    (ours,) = play("click-models", 60, ["adpick"], batch=2000)
    assert ours.stopped > 0.9 and ours.wrong_winner < 0.05 and ours.median_stop < 100_000


def test_a_cycle_fools_the_textbook_rule_and_not_ours():
    ours, beta = play("cycle", 100, batch=8000)
    assert ours.wrong_winner <= 0.08 < 0.25 < beta.wrong_winner
    assert ours.stopped > 0.4 and ours.regret < 0.9 * beta.regret


def test_a_late_arm_is_not_starved_by_clicks_that_are_still_to_come():
    ours, beta = play("late-arm", 10, batch=30_000)
    assert ours.wrong_winner == 0 and ours.final_best_share > 0.95
    assert beta.wrong_winner > 0.5


def test_intervals_allow_for_repeat_visitors():
    ours, beta = play("repeat-visitors", 100, impressions=100_000, batch=5000)
    assert ours.coverage > 0.9 and beta.coverage < 0.75


def test_identical_arms_stop_without_a_lift():
    (ours,) = play("two-identical", 100, ["adpick"], batch=50_000)
    assert ours.stopped > 0.9 and ours.lift_established < 0.1


def test_forgetting_leaves_a_fading_arm_sooner():
    ours, beta = play("fading", 30, batch=5000)
    assert ours.regret < 0.55 * beta.regret


@pytest.mark.parametrize(("testbed", "textbook"), [("gaussian", "gaussian"), ("bernoulli", "beta")])
def test_thompson_sampling_ends_up_earning_more_than_epsilon_greedy(testbed, textbook):
    policies = ("adpick", textbook, "epsilon-greedy", "even")
    ours, theirs, greedy, even = play(testbed, 15, policies, batch=10)
    assert min(ours.final_reward, theirs.final_reward) > greedy.final_reward > even.final_reward


@pytest.mark.parametrize("name", ["targeting", "targeting-mirror", "pins", "observed"])
def test_uneven_traffic_crowns_the_worse_arm_by_totals_and_not_for_us(name):
    ours, beta = play(name, 40, longest_batch=100_000)
    assert ours.stopped > 0.3 and ours.wrong_winner <= 0.075 and beta.wrong_winner > 0.5


@pytest.mark.parametrize(("name", "most_lost"), [("novelty", 0.007), ("collapse", 0.04)])
def test_a_leader_that_fades_loses_its_traffic(name, most_lost):
    ours, beta = play(name, 10, longest_batch=5_000_000)
    assert ours.final_best_share > 0.95 > 0.05 > beta.final_best_share
    assert ours.regret < most_lost * ours.reward * SCENARIOS[name].impressions


def test_a_hundred_arms_reach_a_verdict_only_with_the_tail_of_the_posterior(monkeypatch):
    (ours,) = play("many-arms", 12, ["adpick"], batch=50_000)
    monkeypatch.setattr(Estimate, "_with_tail", lambda _, rates: rates)
    (starved,) = play("many-arms", 12, ["adpick"], batch=50_000)
    assert ours.stopped >= 0.25 > starved.stopped and ours.beyond_tolerance == 0


def test_identical_heavy_tailed_arms_show_no_lift_and_no_gain():
    (ours,) = play("identical-revenue", 100, ["adpick"], longest_batch=200_000)
    assert ours.lift_established <= 0.05 and min(ours.coverage, ours.gain_coverage) >= 0.9


def test_slow_purchases_are_learned_before_their_window_closes():
    ours, seen_so_far = play("purchases", 8, longest_batch=200_000)
    assert ours.wrong_winner == 0 and ours.regret < 0.5 * seen_so_far.regret


def test_guardrails_catch_a_doubled_rate_and_leave_harmless_arms_alone():
    (harmful,) = play("doubled-hides", 8, ["adpick"], longest_batch=2_000_000)
    (harmless,) = play("harmless", 8, ["adpick"], batch=50_000, longest_batch=2_000_000)
    assert (harmful.breached, harmful.wrong_winner, harmless.breached) == (1, 0, 0)
