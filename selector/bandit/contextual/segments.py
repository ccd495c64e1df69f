"""The best arm for each category, as the report shows it."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Floats
from selector.bandit.contextual.features import Feature
from selector.bandit.contextual.linear import highest, vote_shares
from selector.bandit.counts.moments import unfold


class Segment(Struct, frozen=True, kw_only=True):
    """The requests of one category, with their other features at their average."""

    feature: str
    category: str
    impressions: int
    best: str | None = None  # None until the category has been seen
    pbest: float | None = None  # the share of members that prefer `best`
    rate: float | None = None  # the reward per impression expected of `best`


def segments(
    features: Sequence[Feature],
    xx: Floats,
    models: Floats,
    names: Sequence[str],
    rows: Sequence[int],
) -> list[Segment]:
    """One segment for each declared category, comparing the arms at `rows`."""
    totals = unfold(xx[:, 0].sum(axis=0))
    found = []
    for feature, category, column in _categories(features):
        seen = totals[column, column]
        if not seen or not len(rows):
            found.append(Segment(feature=feature, category=category, impressions=round(seen)))
            continue
        # A category's row of XᵀX is the sum of the contexts that have it.
        rates = (models[:, rows] @ (totals[column] / seen)).T
        wins = vote_shares(highest(rates))
        best = int(np.argmax(wins))
        found.append(
            Segment(
                feature=feature,
                category=category,
                impressions=round(seen),
                best=names[rows[best]],
                pbest=float(wins[best]),
                rate=float(rates[best].mean()),
            )
        )
    return found


def _categories(features: Sequence[Feature]) -> Iterator[tuple[str, str, int]]:
    """Each category's feature, label and column. Column 0 is the intercept."""
    first = 1
    for feature in features:
        for offset, label in enumerate(feature.labels):
            yield feature.name, label, first + offset
        first += feature.width
