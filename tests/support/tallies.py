"""Experiments and tallies built from plain counts, as the store would hand them over."""

import numpy as np

from selector.bandit.counts.tally import Tally
from selector.experiments.experiment import Arm, Experiment, Options

START = 1_800_000_000


def experiment_of(arms, **options):
    names = "abcdefghij"[:arms] if arms <= 10 else [f"arm{row}" for row in range(arms)]
    return Experiment(
        name="home",
        options=Options(**options),
        arms=tuple(Arm(name=name, added_at=START) for name in names),
        created_at=START,
    )


def tally_of(impressions, clicks, *, seed=0, width_s=10, probabilities=None):
    """One row a period. Every impression is a visitor of its own."""
    impressions, clicks = (np.atleast_2d(part).astype(np.int64) for part in (impressions, clicks))
    starts = START + width_s * np.arange(len(clicks))
    rng = np.random.default_rng(seed)
    hits, misses = (
        np.column_stack([total, rng.binomial(total[:, None], 0.5, (len(total), 100))])
        for total in (clicks.sum(axis=0), (impressions - clicks).sum(axis=0))
    )
    odds = 0.0 if probabilities is None else 1 / np.asarray(probabilities)
    return Tally(
        starts=starts,
        ends=starts + width_s,
        impressions=impressions,
        clicks=clicks,
        rewards=clicks.astype(float),
        inverse_p=impressions * odds,
        inverse_p_squared=impressions * odds**2,
        counts=hits + misses,
        sums=hits.astype(float),
    )
