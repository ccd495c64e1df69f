"""Everything that has been counted for a batch of experiments.

Arrays run over B experiments, P periods (oldest first), S strata, K arms and R replicates. A batch
is padded to one shape with zeros. P is at least 1, and a padding period starts and ends where the
experiment's last period ends. An outcome is counted in the period and stratum of its impression.
"""

from dataclasses import dataclass

from selector.bandit.arrays import Floats, Ints

CLICK, VALUE = "click", "value"


@dataclass(frozen=True)
class Pairs:
    """The outcomes of restricted decisions, by the arm that was shown and the rival drawn with it.

    The arrays are the columns of one sparse table for the whole batch, in which entries may repeat.
    `selector.policy.traces` explains the weight w. y is the outcome's value, and 1 for a click.
    """

    members: Ints  # The experiment's place in the batch.
    periods: Ints  # The period in which the entry's span of time begins.
    ends_s: Ints  # Where that span ends.
    arms: Ints
    rivals: Ints
    weighted: Floats  # Σ w y
    squared: Floats  # Σ w² y


@dataclass(frozen=True)
class OutcomeCounts:
    events: Floats  # [B, P, K]
    totals: Floats  # [B, P, K] Σ y
    compared: Floats  # [B, P, S, K] the same, of the impressions in `Tally.compared`
    gains: Floats  # [B, K] Σ y (1 − g), of the impressions in `Tally.logged`
    delays_s: Floats  # [B, K] Σ of the time from the impression to the event
    roots: Floats  # [B, K] Σ √y, where y is positive
    sums: Floats  # [B, K, 1 + R] Σ y in each replicate
    pairs: Pairs | None = None


@dataclass(frozen=True)
class Tally:
    """Column 0 of the replicates holds every event, and column r those whose bit r is set.

    Replicates and pairs are stored in coarse buckets, and an exclusion drops every bucket that it
    overlaps, so they may cover fewer events than the periods do.

    g is an impression's importance weight: the chance that an even split would have shown its arm,
    divided by the chance that it had.
    """

    starts_s: Ints  # [B, P] the second of the period's first impression
    ends_s: Ints  # [B, P] and the second after its last
    impressions: Floats  # [B, P, K]
    compared: Floats  # [B, P, S, K] those that could have gone to any live arm
    logged: Floats  # [B, K] those whose g is known
    gain_squares: Floats  # [B, K] Σ (1 − g)² of those
    weights: Floats  # [B, P, K] Σ g, of those that are both compared and logged
    squared_weights: Floats  # [B, P, K] Σ g², likewise
    counts: Floats  # [B, K, 1 + R] impressions in each replicate
    outcomes: dict[str, OutcomeCounts]  # CLICK, the reward, and any other that has an event.
    bids: Floats  # [B] impressions that carried a bid
    # Of impressions, clicks or outcomes that came late or found no impression: the kind that has
    # lost the largest share of its events, how many it has lost, and that share.
    lost: Floats  # [B]
    lost_share: Floats  # [B]
    # With features, x is 1 followed by the encoded context, and has D entries. y is the reward.
    xx: Floats | None = None  # [B, K, 1 + R, D (D + 1) / 2] the upper triangle of XᵀX, by rows
    xy: Floats | None = None  # [B, K, 1 + R, D]
    matured_xx: Floats | None = None  # `xx` under `maturity_weights`, for the fit
