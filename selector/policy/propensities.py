"""Propensities: each eligible arm's exact probability of being selected."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.contextual import features
from selector.bandit.contextual.linear import Ensemble
from selector.bandit.matching import shares, spread, with_watch
from selector.policy.schema import PolicyDocument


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
        self._measuring = np.array([arm.measuring for arm in arms], np.bool_)
        self._any_measuring = bool(self._measuring.any())
        self._caps = np.array([arm.cap for arm in arms])
        self._capped = bool((self._caps < 1).any())
        self._ensemble = Ensemble(document.models.array()) if document.models else None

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
        matched: list[float] = self._matched(rows, context).tolist()
        return matched

    def votes(self, rows: Sequence[int], context: bytes) -> bytes:
        """Each ensemble member's best among `rows`. The context matters only through these."""
        contenders = None
        if self._any_measuring or len(rows) < len(self.names):
            contenders = [row for row in rows if not self._document.arms[row].measuring]
        if self._ensemble is None or contenders == []:
            return b""
        return self._ensemble.favourites(context, contenders).tobytes()

    def _overridden(self, rows: Sequence[int], first: int) -> list[float]:
        watch = 0.0 if self.names[first] == self._document.pinned else self._document.watch
        watched = with_watch(np.array(rows.index(first)), self._caps.take(rows), watch)
        propensities: list[float] = watched.tolist()
        return propensities

    def _matched(self, rows: Sequence[int], context: bytes) -> Floats:
        document = self._document
        index = slice(None) if len(rows) == len(self.names) else np.array(rows)
        measuring = self._measuring[index]
        caps = self._caps[index] if self._capped else None
        floor, epsilon = document.floor, document.epsilon
        if self._ensemble is None:
            rates = document.rates.array()[index]
            return shares(rates, measuring, floor=floor, epsilon=epsilon, caps=caps)
        wins = np.zeros(len(rows))
        if not measuring.all():
            wins[~measuring] = self._ensemble.wins(context, np.array(rows)[~measuring])
        return spread(wins, measuring, floor=floor, epsilon=epsilon, caps=caps)


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total if total else 1 / len(weights) for weight in weights]
