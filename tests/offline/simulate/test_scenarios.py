"""Short seeded runs of the scenarios in docs/method.md, where the textbook rule is the planted bug.

The bounds leave room for so few runs; `python -m benchmarks.verdicts` holds the exact targets.
"""

from dataclasses import replace

import numpy as np
import pytest

from selector.analysis.report import assess
from selector.bandit.counts.tally import Tally
from selector.bandit.rules import Rules
from selector.offline.simulate.players import Look, service
from selector.offline.simulate.runs import simulate
from selector.offline.simulate.scenario import SCENARIOS, Scenario
from selector.offline.simulate.traffic import Traffic
from tests.support.tallies import experiment_of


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


def test_the_simulator_serves_and_stops_exactly_as_the_judge_does():
    scenario = Scenario(delays_s=(2,), requests_per_s=1000, rules=Rules(click_window_s=10))
    rng, runs, verdicts = np.random.default_rng(0), 6, []
    traffic = Traffic(scenario, (runs, 4), rng, periods=True, replicates=True)
    for shown in range(0, 120_000, 4000):
        move = service(Look(scenario, traffic, 4, shown, rng))
        all_runs = traffic.tally(4)
        for run in range(runs):
            periods = [
                getattr(all_runs, name)[run] for name in ("impressions", "clicks", "rewards")
            ]
            replicates, none = (all_runs.counts[run], all_runs.sums[run]), 0 * periods[0]
            tally = Tally(all_runs.starts, all_runs.ends, *periods, none, none, *replicates)
            judged = assess(experiment_of(4, click_window_s=10), tally, None, 2e9, shown / 1000)
            served = [arm.probability for arm in judged.report.arms]
            assert served == pytest.approx(move.shares[run], abs=0.02)
            verdicts.append("abcd".index(judged.verdict.winner) if judged.verdict else -1)
            assert verdicts[-1] == move.winners[run]
        traffic.show(move.shares, np.tile(scenario.tests[0], (runs, 1)), shown, 4000)
    assert set(verdicts) == {-1, 3}
