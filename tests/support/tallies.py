"""Experiments and tallies built from plain counts, as the store would hand them over."""

import numpy as np

from selector.analysis.report import assess
from selector.bandit.counts.tally import OutcomeCounts, Tally
from selector.experiments.experiment import Arm, Experiment, Options

START = 1_800_000_000


def experiment_of(arms, **options):
    names = "abcdefghij"[:arms] if arms <= 10 else [f"arm{row}" for row in range(arms)]
    return Experiment(
        name="home",
        options=Options(**{"min_duration_s": 0} | options),
        arms=tuple(Arm(name=name, added_at=START) for name in names),
        created_at=START,
    )


def tally_of(impressions, clicks, *, seed=0, width_s=10, probabilities=None, value=1.0):
    """One row a period. Every impression is a visitor of its own, and every click has `value`."""
    impressions, clicks = (np.atleast_2d(part).astype(np.int64) for part in (impressions, clicks))
    starts = START + width_s * np.arange(len(clicks))[None]
    rng = np.random.default_rng(seed)
    hits, misses = (
        np.column_stack([total, rng.binomial(total[:, None], 0.5, (len(total), 100))])[None] * 1.0
        for total in (clicks.sum(axis=0), (impressions - clicks).sum(axis=0))
    )
    shown, clicks, none = impressions[None] * 1.0, clicks[None] * 1.0, np.zeros(1)
    logged = probabilities is not None
    weights = 1 / (shown.shape[-1] * np.asarray(probabilities)) if logged else 0.0

    def counts(value):
        totals, events = clicks * value, clicks.sum(axis=1)
        gains, roots = (
            (totals * (1 - weights) * logged).sum(axis=1),
            events * np.sqrt(np.maximum(value, 0)),
        )
        sums = hits * np.asarray(value)[..., None]
        return OutcomeCounts(clicks, totals, totals[:, :, None], gains, 0 * events, roots, sums)

    return Tally(
        starts_s=starts,
        ends_s=starts + width_s,
        impressions=shown,
        compared=shown[:, :, None],
        logged=shown.sum(axis=1) * logged,
        gain_squares=(shown * (1 - weights) ** 2 * logged).sum(axis=1),
        weights=shown * weights,
        squared_weights=shown * weights**2,
        counts=hits + misses,
        outcomes={"click": counts(1.0), "value": counts(value)},
        bids=none,
        lost=none,
        lost_share=none,
    )


def assess_one(experiment, tally, watermark, held=None):
    [assessment] = assess([experiment], tally, held, watermark, watermark)
    return assessment
