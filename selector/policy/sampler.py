"""Inverse-CDF sampling of an arm with one random number, and a bounded cache of samplers."""

from bisect import bisect
from collections.abc import Hashable, Sequence
from itertools import accumulate, compress

from selector.bandit.arrays import Floats, Seeds
from selector.limits import MAX_CACHED_PROPENSITIES

_OVERHEAD = 12  # The memory of an empty cache entry, in units of one arm's.


class Sampler:
    """Arms with probability 0 are left out, so rounding can never choose one."""

    __slots__ = (
        "cdf",
        "control_probability",
        "probabilities",
        "rendezvous",
        "restricted",
        "rows",
        "traces",
    )

    def __init__(self, rows: Sequence[int], propensities: list[float], restricted: bool) -> None:
        if not all(propensities):
            rows, propensities = [*compress(rows, propensities)], [*filter(None, propensities)]
        self.rows = rows
        self.probabilities = propensities
        self.cdf = [*accumulate(propensities)]
        self.cdf.pop()
        self.restricted = restricted
        self.control_probability: float | None = None  # Set where the holdout applies.
        self.rendezvous: tuple[Seeds, Floats] | None = None  # Set by the first sticky request.
        self.traces: dict[int, str] = {}  # Of the positions drawn so far, up to the rival.

    def rival(self, drawn: int, random: float) -> int | None:
        """Another position, by the probabilities: the CDF is inverted with `drawn` cut out."""
        probability = self.probabilities[drawn]
        point = random * (1 - probability)
        if not drawn or point >= self.cdf[drawn - 1]:
            point += probability
        rival = bisect(self.cdf, point)
        return None if rival == drawn else rival


class SamplerCache(dict[Hashable, Sampler]):
    """Cleared when full, which also drops the entries of policies that have been replaced."""

    weight = 0

    def add(self, key: Hashable, sampler: Sampler, arms: int) -> None:
        if self.weight + arms + _OVERHEAD > MAX_CACHED_PROPENSITIES:
            self.clear()
            self.weight = 0
        self.weight += arms + _OVERHEAD
        self[key] = sampler


CACHE = SamplerCache()
"""One for the process, so that its bound holds however many experiments there are."""
