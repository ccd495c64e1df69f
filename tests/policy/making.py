"""Experiments and policies for tests."""

from collections import Counter

import numpy as np
import pytest

from selector.bandit.belief import Belief
from selector.experiments.experiment import Arm, Experiment, Options
from selector.policy.choice import Policy
from selector.policy.document import build_document
from selector.policy.messages import to_request

# Of the 8 ways to draw one rate for each arm, a wins 4, b 3 and c 1.
RATES = [[0.1, 0.6], [0.3, 0.5], [0.2, 0.4]]
WINS = {"a": 4 / 8, "b": 3 / 8, "c": 1 / 8}
_GRID = 2000


def experiment(arms="abc", options=None, **state):
    """`arms` is a list of names, or maps each name to its settings. The floor is 0."""
    settings = arms if isinstance(arms, dict) else {name: {} for name in arms}
    return Experiment(
        name="home",
        options=Options(**{"floor": 0.0, **(options or {})}),
        arms=tuple(Arm(name=name, **{"added_at": 0.0, **own}) for name, own in settings.items()),
        created_at=0.0,
        **state,
    )


def belief(rates=RATES, measuring=None, **rest):
    return Belief(np.array(rates, float), np.array(measuring or [False] * len(rates)), **rest)


def document(of=None, believed=None, now=0.0):
    return build_document(of or experiment(), believed or belief(), now)


def request(**fields):
    return to_request({"experiment": "home", **fields})


def chances(of_document, **fields):
    """Each arm's share of an even grid of random numbers, which its `probability` must match."""
    grid = (np.arange(_GRID) + 0.5) / _GRID
    policy, asked = Policy(of_document, lambda: grid[len(decisions)]), request(**fields)
    decisions = []
    while len(decisions) < _GRID:
        decisions.append(policy.select(asked))
    counts = Counter((decision.arm, decision.probability) for decision in decisions)
    for (_, probability), count in counts.items():
        assert count / _GRID == pytest.approx(probability, abs=1.01 / _GRID)
    return dict(counts.keys())
