import json

import numpy as np
import pytest
from click.testing import CliRunner

from selector.bandit.contextual import random_effects
from selector.bandit.contextual.features import Feature
from selector.cli.simulate import (
    CONTEXT_POLICY_NAMES,
    CONTEXT_SCENARIO_NAMES,
    POLICY_NAMES,
    simulate,
)
from selector.errors import AdpickError
from selector.offline.simulate.contextual.players import PLAYERS
from selector.offline.simulate.contextual.runs import Study, WorldTrial
from selector.offline.simulate.contextual.worlds import WORLDS, World, grid
from selector.offline.simulate.runs import run_trials

# Ten times the usual click rates need a tenth of the impressions.
RATES = np.array([0.05, 0.07, 0.09, 0.11])
FEATURES = (Feature(name="page", categories=(0, 1, 2, 3)), Feature(name="age", min=0, max=1))
PAGES, AGES = np.array([list(context.values()) for context in grid(FEATURES)]).T
DIFFERING = np.array([np.roll(RATES, int(page)) for page in PAGES])
MULTIPLIED = RATES * ((0.3 + PAGES / 2) * (0.5 + AGES))[:, None]


def ratio_to_the_plain_bandit(rates, runs):
    world = World(FEATURES, rates, impressions=60_000, batch=2000)
    ours, plain = (
        run_trials(
            name,
            [
                WorldTrial(world, PLAYERS[name](world), np.random.default_rng(n))
                for n in range(runs)
            ],
            world.impressions,
        ).summary.regret
        for name in ("adpick", "no-context")
    )
    return ours / plain


def test_where_the_best_arm_differs_by_segment_regret_is_under_three_tenths_of_the_plain_bandits():
    assert ratio_to_the_plain_bandit(DIFFERING, runs=4) < 0.3


def test_a_model_in_which_arms_cannot_differ_fails_that_test(monkeypatch):
    monkeypatch.setattr(random_effects, "SPREADS", 0 * random_effects.SPREADS)
    assert ratio_to_the_plain_bandit(DIFFERING, runs=1) > 0.9


def test_where_context_only_multiplies_the_rates_regret_is_under_one_and_a_half_times_as_much():
    assert ratio_to_the_plain_bandit(MULTIPLIED, runs=8) < 1.5


def test_on_thirty_actions_it_beats_greedy_and_epsilon_greedy():
    study = Study("thirty-actions", {})
    ours, *rivals = (
        study.simulate(policy, runs=4, seed=0).summary.regret
        for policy in ("adpick", "greedy", "epsilon-greedy")
    )
    assert ours < min(rivals)


def test_the_command_offers_every_world_and_policy():
    assert tuple(WORLDS) == CONTEXT_SCENARIO_NAMES
    assert PLAYERS.keys() <= {*POLICY_NAMES, *CONTEXT_POLICY_NAMES}


def test_the_command_gives_an_even_split_its_known_regret():
    flags = "--scenario value-segments --impressions 15000 --runs 1 --set floor=0.02 --json"
    printed = CliRunner().invoke(simulate, flags, catch_exceptions=False).stdout
    regrets = {each["name"]: each["regret"] for each in json.loads(printed)["policies"]}
    assert regrets.keys() == PLAYERS.keys() - {"told-delay"}
    assert regrets["even"] == pytest.approx(15_000 * 0.003, rel=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scenario segments --late 100", "only --impressions, --batch, --cycle"),
        ("--scenario segments --policy ucb1", "the policies of segments are adpick, no-context"),
        ("--scenario segments --batch 1000000", "at most 100,000"),
        ("--scenario segments --set 'policy=\"beta\"'", "cannot change the policy"),
        ("--policy no-context", "needs a --scenario with context"),
    ],
)
def test_the_command_refuses_what_it_would_have_to_ignore(flags, message):
    with pytest.raises(AdpickError, match=message):
        CliRunner().invoke(simulate, flags, catch_exceptions=False)
