"""Win chances among any list of eligible arms, from one sort of all the arms' rates.

Going down the rates, each is a step of its arm. A step has a chance that the draw passes it, and a
weight: its arm wins the weight times the chance of having passed every step so far. Neither depends
on which arms are eligible, so a request needs only a running product over its own arms' steps.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from selector.bandit.arrays import Floats, Ints
from selector.bandit.matching import MAX_NODES, quadrature, win_chances

_FAR_ENOUGH = -math.log(5e-10)  # It leaves out half the tolerance in docs/policy.md.
_DEPTHS = 64
_MAX_STEPS = 2**17  # Sorting more would hold up one request for over 10 ms.
_SORT_COST = 8  # Of sorting one step, in picks of one.
_NEVER = 1e-30  # In place of a chance of 0, so that it can be divided by.


class SortedRates:
    """Gives what `win_chances` gives for some rows of `rates`."""

    def __init__(self, rates: Floats) -> None:
        self._rates = rates
        self._arms = len(rates)
        self._depths: list[int] = []  # Numbers of steps, after which the running product may stop.
        if rates.size <= _MAX_STEPS and (steps := _steps(*_distinct(rates))):
            self._owners, self._passes, self._weights = steps
            count = len(self._owners)
            depths = np.geomspace(1, count, _DEPTHS).round().astype(int)
            stretches = depths.searchsorted(np.arange(count), "right")
            cells = self._owners * _DEPTHS + stretches
            fallen = np.bincount(cells, -np.log(self._passes), self._arms * _DEPTHS)
            # [arms, depths]: minus the log of the chance of passing an arm's steps so far.
            self._fallen = fallen.reshape(-1, _DEPTHS).cumsum(axis=1)
            self._depths = [*depths.tolist(), count]

    def wins(self, rows: Sequence[int]) -> list[float]:
        """`rows` ascend."""
        if not self._depths:
            chances: list[float] = win_chances(self._rates.take(rows, axis=0)).tolist()
            return chances
        flags = bytearray(self._arms)
        for row in rows:
            flags[row] = True
        eligible = np.frombuffer(flags, np.bool_)
        depth = self._depths[eligible.dot(self._fallen).searchsorted(_FAR_ENOUGH)]
        if depth > _SORT_COST * len(rows) * self._rates.shape[1]:
            steps = self._all_steps(rows)  # The faster way for a short list.
        else:
            steps = eligible.take(self._owners[:depth]).nonzero()[0]
        passed = np.multiply.accumulate(self._passes.take(steps))
        passed *= self._weights.take(steps)
        wins: list[float] = np.bincount(self._owners.take(steps), passed, self._arms)[
            eligible
        ].tolist()
        return wins

    def _all_steps(self, rows: Sequence[int]) -> Ints:
        steps = np.concatenate([self._steps_of[row] for row in rows])
        steps.sort()
        return steps

    @cached_property
    def _steps_of(self) -> list[Ints]:
        ends = np.bincount(self._owners).cumsum().tolist()
        by_arm = np.argsort(self._owners, kind="stable")
        return [by_arm[start:end] for start, end in pairwise([0, *ends])]


def _distinct(rates: Floats) -> tuple[Ints, Floats, Ints]:
    """Each arm's distinct rates, highest first: the arm, the hazard and the rate's place.

    The hazard is the chance that the arm draws the rate if it drew none higher. Ties share a place.
    """
    flat = np.sort(rates, axis=1).ravel()
    order = np.argsort(flat, kind="stable")[::-1]
    owners, ranks = np.divmod(order, rates.shape[1])
    values = flat[order]
    lower = np.append(True, values[1:] != values[:-1])
    firsts = np.flatnonzero(lower | (np.diff(owners, prepend=-1) != 0))
    hazards = np.diff(firsts, append=len(order)) / (ranks[firsts] + 1)
    return owners[firsts], hazards, lower[firsts].cumsum()


def _steps(owners: Ints, hazards: Floats, places: Ints) -> tuple[Ints, Floats, Floats] | None:
    """The arm, the chance of passing and the weight of each step. None if there are too many."""
    tied = np.bincount(places)[places]
    nodes = np.minimum((tied + 1) // 2, MAX_NODES) * (tied > 1)
    if (2 * nodes + 1).sum() > _MAX_STEPS:
        return None
    parts = []
    for count in np.unique(nodes).tolist():
        some = nodes == count
        passes, weights = _stages(hazards[some, None], count)
        stages = places[some, None] * (2 * MAX_NODES + 1) + np.arange(2 * count + 1)
        parts.append((stages, owners[some].repeat(2 * count + 1), passes, weights))
    stages, owners, passes, weights = (
        np.concatenate(each, None) for each in zip(*parts, strict=True)
    )
    order = np.argsort(stages, kind="stable")
    return owners[order], passes[order], weights[order]


def _stages(hazards: Floats, nodes: int) -> tuple[Floats, Floats]:
    """A rate that no other arm has is one step. A tie takes the integral in docs/policy.md.

    For each node t, every tied arm steps down to a chance of 1 − t × hazard, and then each takes
    its term in a step that all pass. Last, they step down to 1 − hazard.
    """
    passing = np.maximum(1 - hazards, _NEVER)
    if not nodes:
        return passing, hazards / passing
    points, node_weights = quadrature(nodes)
    levels = np.hstack([1 - hazards * np.append(0, points), passing])
    passes = np.ones((len(hazards), 2 * nodes + 1))
    weights = np.zeros_like(passes)
    passes[:, ::2] = levels[:, 1:] / levels[:, :-1]
    weights[:, 1::2] = node_weights * hazards / levels[:, 1:-1]
    return passes, weights
