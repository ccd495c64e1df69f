"""Beta-Binomial comparison of arms from their totals, with a uniform prior.

The integrals are the service's. Here they run on a finer grid and, unless the arms are many, over
exact Beta distributions in place of its three-moment approximation.
"""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct
from scipy.special import betainc, betaincinv, ndtr

from selector.analysis.report.schema import ArmReport, Curve
from selector.bandit.arrays import Floats
from selector.bandit.inference.comparison import standing, value_remaining
from selector.bandit.inference.posterior import Posterior
from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_ARMS
from selector.offline.tables.cells import COUNT, NAME
from selector.offline.tables.columns import ARM, CAMPAIGNS, Column
from selector.offline.tables.reader import ReadOptions, read_table

COLUMNS = (
    replace(ARM, aliases=(*ARM.aliases, *CAMPAIGNS)),
    Column("impressions", COUNT, ("impr.", "views", "visitors"), adds=True),
    Column("clicks", COUNT, ("link clicks", "clicks (all)"), adds=True, if_blank=0),
)
PAIRED_ARMS = 40  # Of more arms than this, only the likeliest to be best are paired.
_SCORES = np.linspace(-6, 6, 301)
_DRAWS = 20_000
_MOST_DRAWS = 100_000  # Of all arms together. An exact one takes a few microseconds.


@dataclass(frozen=True)
class Totals:
    names: list[str]
    impressions: Floats
    clicks: Floats


class _Beta(Posterior):
    @property
    def parameters(self) -> tuple[Floats, Floats]:
        """Each is [K, 1]."""
        size = self.mean * (1 - self.mean) / self.sd**2 - 1
        return (self.mean * size)[:, None], ((1 - self.mean) * size)[:, None]

    def below(self, rates: Floats) -> Floats:
        return np.asarray(betainc(*self.parameters, rates))

    def at(self, scores: Floats) -> Floats:
        return np.asarray(betaincinv(*self.parameters, ndtr(scores)))


class Pair(Struct):
    """`arm` has the higher posterior mean. Losses are in clicks per impression."""

    arm: str
    against: str
    probability: float  # That `arm` has the higher rate.
    lift: float
    lift_interval: tuple[float, float]
    expected_loss: float
    expected_loss_against: float


class Comparison(Struct):
    arms: list[ArmReport]
    leader: str
    value_remaining: float
    pairs: list[Pair]


def read_totals(path: Path, reading: ReadOptions) -> Totals:
    test = Column("test_id", NAME, ("experiment",), optional=True)
    day = Column("date", NAME, ("day",), optional=True, if_blank=np.nan)  # For each day's totals.
    table = read_table(path, (*COLUMNS, test, day), reading)
    table.refuse(
        table["clicks"] > table["impressions"],
        "more clicks than impressions. Count at most one click for each impression",
    )
    if "test_id" in table:
        another = table.labels("test_id").codes > 0
        table.refuse(another, "a second test starts here. Keep the rows of one test")
    arms = table.labels("arm")
    if len(arms.names) < 2:
        raise AdpickError(f"{path} has only the arm {arms.names[0]!r}; a comparison takes two")
    if len(arms.names) > MAX_ARMS:
        raise TooLarge(f"{path} has {len(arms.names):,} arms; the limit is {MAX_ARMS:,}")
    if len(arms.codes) > len(arms.names):
        table.tell(f"Added up {len(arms.codes):,} rows into {len(arms.names)} arms.")
    impressions, clicks = (arms.add_up(table[name]) for name in ("impressions", "clicks"))
    return Totals(arms.names, impressions, clicks)


def compare(totals: Totals) -> Comparison:
    names, impressions, clicks = totals.names, totals.impressions, totals.clicks
    alpha, beta = 1 + clicks, 1 + impressions - clicks
    exact = _Beta.beta(alpha, alpha + beta)
    posterior = exact if len(names) <= PAIRED_ARMS else Posterior.beta(alpha, alpha + beta)
    ranks = standing(posterior, scores=_SCORES)
    pbest, best_rate, ranked = (
        ranks.pbest,
        float(ranks.best),
        np.argsort(-ranks.pbest, kind="stable"),
    )
    count = int(np.clip(_MOST_DRAWS // len(names), 2000, _DRAWS))
    curves = np.stack([posterior.mean, posterior.sd, alpha, beta], axis=1).tolist()
    arms = [
        ArmReport(
            name=names[i],
            impressions=int(impressions[i]),
            clicks=int(clicks[i]),
            ctr=float(clicks[i] / max(impressions[i], 1)),
            interval=(low, high),
            pbest=float(pbest[i]),
            expected_loss=max(best_rate - float(posterior.mean[i]), 0.0),
            probability=float(pbest[i]),
            posterior=Curve("beta", *curves[i]),
        )
        for i, (low, high) in enumerate(exact.interval().tolist())
    ]
    paired = sorted(ranked[:PAIRED_ARMS], key=lambda i: -posterior.mean[i])
    return Comparison(
        arms=arms,
        leader=names[ranked[0]],
        value_remaining=float(value_remaining(posterior, ranks.leader, count=count)),
        pairs=_pairs([names[i] for i in paired], alpha[paired], beta[paired]),
    )


def _central(draws: Floats) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


def _pairs(names: list[str], alpha: Floats, beta: Floats) -> list[Pair]:
    draws = np.random.default_rng(0).beta(alpha, beta, (_DRAWS, len(names))).T
    means = alpha / (alpha + beta)
    grid = np.unique(betaincinv(alpha[:, None], beta[:, None], ndtr(_SCORES)))
    edges = betainc(alpha[:, None], beta[:, None], grid)
    below = (edges[:, 1:] + edges[:, :-1]) / 2
    beats = np.diff(edges) @ below.T
    losses = (below * np.diff(grid)) @ (1 - below).T  # Of choosing the row over the column.
    return [
        Pair(
            arm=names[i],
            against=names[j],
            probability=float(beats[i, j]),
            lift=float(means[i] / means[j] - 1),
            lift_interval=_central(draws[i] / draws[j] - 1),
            expected_loss=float(losses[i, j]),
            expected_loss_against=float(losses[j, i]),
        )
        for i, j in itertools.combinations(range(len(names)), 2)
    ]
