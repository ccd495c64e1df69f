"""Chances in the form that one random number turns into an arm, and a bounded cache of them."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, compress

from selector.bandit.arrays import Floats, Seeds
from selector.limits import MAX_CACHED_PROPENSITIES

_OVERHEAD = 12  # What an empty cache entry weighs, counted in probabilities.


class Sampler:
    """Arms with no chance are left out, so rounding can never choose one."""

    __slots__ = ("control_chance", "edges", "probabilities", "race", "restricted", "rows")

    def __init__(self, rows: Sequence[int], chances: list[float], restricted: bool) -> None:
        self.rows = list(compress(rows, chances))
        self.probabilities = list(filter(None, chances))
        self.edges = list(accumulate(self.probabilities[:-1]))
        self.restricted = restricted
        self.control_chance: float | None = None  # Set where the holdout applies.
        self.race: tuple[Seeds, Floats] | None = None  # Set by the first sticky request.


class SamplerCache(dict[Hashable, Sampler]):
    """Starts afresh when full, which also drops what replaced policies left behind."""

    weight = 0

    def add(self, key: Hashable, sampler: Sampler, arms: int) -> None:
        if self.weight + arms + _OVERHEAD > MAX_CACHED_PROPENSITIES:
            self.clear()
            self.weight = 0
        self.weight += arms + _OVERHEAD
        self[key] = sampler


CACHE = SamplerCache()
"""One for the process, so that its bound holds however many experiments there are."""
