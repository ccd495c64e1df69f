"""The online bootstrap: which replicates an event joins, and what it adds to them.

Everything here is an integer, so order, batching and sharding cannot change a total.
"""

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import Encoded, Ints, Seeds

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(seeds: Seeds) -> Seeds:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    seeds = (seeds ^ (seeds >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    seeds = (seeds ^ (seeds >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return seeds ^ (seeds >> np.uint64(31))


def weights(seeds: Seeds, replicates: int) -> NDArray[np.uint8]:
    """[n, 1 + replicates]: a one, then a fair bit for each replicate, decided by the seed."""
    steps = np.arange(1, replicates // 64 + 2, dtype=np.uint64) * _GOLDEN
    words = mix(seeds[:, None] + steps).astype("<u8", copy=False)
    bits = np.unpackbits(words.view(np.uint8), axis=1, count=1 + replicates)
    bits[:, 0] = 1
    return bits


def moment_count(width: int) -> tuple[int, int]:
    """How many sums a replicate keeps of impressions (XᵀX) and of rewards (Xᵀy)."""
    return (width + 1) * (width + 2) // 2, width + 1


def impression_moments(features: Encoded) -> Ints:
    """The upper triangle of x xᵀ for each event. With no features that is a plain count."""
    x = _with_intercept(features)
    rows, columns = np.triu_indices(x.shape[1])
    return x[:, rows] * x[:, columns]


def reward_moments(features: Encoded, rewards: Ints) -> Ints:
    return _with_intercept(features) * rewards[:, None]


def weighted_sums(bits: NDArray[np.uint8], moments: Ints, firsts: Ints) -> Ints:
    """[groups, 1 + R, M]: each replicate's total, for the runs of events that begin at `firsts`."""
    if moments.shape[1] == 1:
        counting = (moments == 1).all()
        sums = _count_bits(bits, firsts) if counting else np.add.reduceat(bits * moments, firsts)
        return sums[:, :, None]
    # Floats multiply many times faster, and are exact while no sum can pass 2^53.
    kind = np.float64 if int(np.abs(moments).max()) * len(moments) < 2**53 else np.int64
    groups = zip(np.split(bits, firsts[1:]), np.split(moments, firsts[1:]), strict=True)
    return np.array([b.T.astype(kind) @ m.astype(kind) for b, m in groups], dtype=np.int64)


def _count_bits(bits: NDArray[np.uint8], firsts: Ints) -> Ints:
    """Adds eight replicates at once, as a word's bytes: 255 events at a time, so none carries."""
    events, columns = bits.shape
    padded = np.zeros((events, -(-columns // 8) * 8), np.uint8)
    padded[:, :columns] = bits
    pieces = np.union1d(firsts, np.arange(0, events, 255))
    counts = np.add.reduceat(padded.view(np.uint64), pieces).view(np.uint8)[:, :columns]
    places = np.searchsorted(pieces, firsts)
    totals: Ints = counts[places].astype(np.int64)
    later = np.delete(np.arange(len(pieces)), places)
    np.add.at(totals, np.searchsorted(places, later) - 1, counts[later].astype(np.int64))
    return totals


def _with_intercept(features: Encoded) -> Ints:
    return np.column_stack([np.ones(len(features), np.int64), features])
