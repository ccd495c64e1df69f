"""Propensities: each eligible arm's exact probability of being selected."""

from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse

import numpy as np

from selector.bandit.contextual import features
from selector.bandit.contextual.linear import Ensemble
from selector.bandit.matching import floor_for, spread, win_chances, with_watch
from selector.policy.schema import PolicyDocument
from selector.policy.subsets import SortedRates

_LEAST_SHARE = 1e-18  # What docs/policy.md leaves an arm that never wins, where there is no floor.


class Propensities:
    """Applies the rules under Shares in docs/policy.md. A row is an index into `document.arms`."""

    def __init__(self, document: PolicyDocument) -> None:
        arms = document.arms
        self.names = [arm.name for arm in arms]
        self.all_rows = range(len(arms))
        self.row_of = dict(zip(self.names, self.all_rows, strict=True))
        self.no_context = features.encode(document.features, None)
        self._document = document
        overrides = (self.row_of.get(name or "") for name in (document.pinned, *document.preferred))
        self._overrides = [row for row in overrides if row is not None]
        self._paused = any(arm.paused_share is not None for arm in arms)
        self._measuring = frozenset(row for row, arm in enumerate(arms) if arm.measuring)
        self._capped = frozenset(row for row, arm in enumerate(arms) if arm.cap < 1)

    def of_all(self) -> dict[str, float]:
        """The propensities of a request with no eligible list or context."""
        if self._document.archived or not self.names:
            return {}
        return dict(zip(self.names, self.among(self.all_rows, self.no_context), strict=True))

    def among(self, rows: Sequence[int], context: bytes) -> list[float]:
        """The propensities of `rows`, which ascend and are not empty. `context` is encoded."""
        if self._overrides:
            first = next(filter(set(rows).__contains__, self._overrides), None)
            if first is not None:
                return self._overridden(rows, first)
        if self._paused:
            return _normalised([self._document.arms[row].paused_share or 0.0 for row in rows])
        return self._matched(rows, context)

    def _overridden(self, rows: Sequence[int], first: int) -> list[float]:
        watch = 0.0 if self.names[first] == self._document.pinned else self._document.watch
        watched = with_watch(np.array(rows.index(first)), np.array(self._caps(rows)), watch)
        propensities: list[float] = watched.tolist()
        return propensities

    def _matched(self, rows: Sequence[int], context: bytes) -> list[float]:
        document, measuring, even = self._document, self._measuring, 1 / len(rows)
        contenders = list(filterfalse(measuring.__contains__, rows)) if measuring else rows
        wins = self._wins(contenders, len(rows) == len(self.names), context) if contenders else []
        if self._capped and not self._capped.isdisjoint(rows):
            return self._within_caps(rows, wins)
        if epsilon := document.epsilon:
            wins = [(1 - epsilon) * win + epsilon / len(wins) for win in wins]
        floor = floor_for(document.floor, len(rows)) or _LEAST_SHARE
        shares = _floored(wins, floor, total=len(wins) * even)
        if len(shares) == len(rows):
            return shares
        next_share = iter(shares).__next__
        return [even if row in measuring else next_share() for row in rows]

    def _wins(self, rows: Sequence[int], unrestricted: bool, context: bytes) -> list[float]:
        if self._document.models is not None:
            return self._ensemble.votes(context, None if rows is self.all_rows else rows)
        if not unrestricted:
            return self._sorted.wins(rows)
        wins: list[float] = win_chances(self._document.rates.array().take(rows, axis=0)).tolist()
        return wins

    def _within_caps(self, rows: Sequence[int], wins: list[float]) -> list[float]:
        measuring = np.array([row in self._measuring for row in rows])
        padded = np.zeros(len(rows))
        padded[~measuring] = wins
        floor, epsilon, caps = self._document.floor, self._document.epsilon, self._caps(rows)
        shares = spread(padded, measuring, floor=floor, epsilon=epsilon, caps=np.array(caps))
        propensities: list[float] = shares.tolist()
        return propensities

    def _caps(self, rows: Sequence[int]) -> list[float]:
        return [self._document.arms[row].cap for row in rows]

    @cached_property
    def _ensemble(self) -> Ensemble:
        assert self._document.models is not None
        return Ensemble(self._document.models.array())

    @cached_property
    def _sorted(self) -> SortedRates:
        return SortedRates(self._document.rates.array())


def _floored(wins: list[float], floor: float, total: float) -> list[float]:
    """What `spread` gives one request that has no caps, in a twentieth of the time.

    Arms that are raised to the floor leave less for the others, which may take more below it.
    """
    ordered, raised, scale = sorted(wins), 0, total
    while wins and raised < (below := bisect(ordered, floor / scale, hi=len(wins) - 1)):
        raised = below
        scale = (total - raised * floor) / sum(ordered[raised:])
    least = floor / scale if wins else 0.0
    return [win * scale if win > least else floor for win in wins]


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total if total else 1 / len(weights) for weight in weights]
