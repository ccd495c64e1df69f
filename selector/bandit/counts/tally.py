"""Everything that has been counted for one experiment."""

from dataclasses import dataclass

from selector.bandit.arrays import Floats, Ints

BY_PERIOD = ("impressions", "clicks", "rewards", "inverse_p", "inverse_p_squared")


@dataclass(frozen=True)
class Tally:
    """Arrays over P periods (oldest first), K arms and R replicates. Clicks go by impression time.

    The replicates have 1 + R columns: column 0 weighs every event, and column r only those whose
    bit r is set. Where a span is excluded they leave out the whole eras that it touches, so they
    may cover fewer events than the periods do.
    """

    starts: Ints  # [P] epoch seconds
    ends: Ints  # [P]
    impressions: Ints  # [P, K]
    clicks: Ints  # [P, K]
    rewards: Floats  # [P, K] the clicks, or their value
    inverse_p: Floats  # [P, K] the sum of 1 / probability, over unrestricted impressions with one
    inverse_p_squared: Floats  # [P, K]
    counts: Ints  # [K, 1 + R]
    sums: Floats  # [K, 1 + R] of rewards
    # With features, x is 1 followed by the encoded context, and has D entries.
    xx: Floats | None = None  # [K, 1 + R, D (D + 1) / 2] the upper triangle of XᵀX, by rows
    xy: Floats | None = None  # [K, 1 + R, D]
