"""Beta-Binomial comparison of arms from their totals, with a uniform prior.

The service approximates these integrals to be quick. Here they are exact, even with no clicks.
"""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct
from scipy.special import betainc, betaincinv, ndtr

from selector.analysis.report.schema import ArmReport, Curve
from selector.bandit.arrays import Floats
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
_LEVELS = ndtr(np.linspace(-6, 6, 301))
_LIFT_DRAWS = 20_000


@dataclass(frozen=True)
class Totals:
    names: list[str]
    impressions: Floats
    clicks: Floats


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
    posterior = Posterior.beta(alpha, alpha + beta)
    pbest, best_rate = _best(alpha, beta)
    ranked = np.argsort(-pbest, kind="stable")
    count = int(np.clip(4_000_000 // len(names), 2000, 400_000))
    draws = np.random.default_rng(0).beta(alpha, beta, (count, len(names)))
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
        for i, (low, high) in enumerate(
            betaincinv(alpha[:, None], beta[:, None], [0.025, 0.975]).tolist()
        )
    ]
    paired = sorted(ranked[:PAIRED_ARMS], key=lambda i: -posterior.mean[i])
    return Comparison(
        arms=arms,
        leader=names[ranked[0]],
        value_remaining=float(np.quantile(draws.max(axis=1) / draws[:, ranked[0]] - 1, 0.95)),
        pairs=_pairs(
            [names[i] for i in paired], alpha[paired], beta[paired], draws[:_LIFT_DRAWS].T[paired]
        ),
    )


def _best(alpha: Floats, beta: Floats) -> tuple[Floats, float]:
    """Each arm's chance of having the highest rate, and the mean of that highest rate."""
    highs = betaincinv(alpha, beta, _LEVELS[-1])
    low = betaincinv(alpha, beta, _LEVELS[0]).max()
    contends = highs > low
    # Every contender starts below `low`, so a narrow one lies close to it: space the grid so.
    near, far = (highs[contends] - low).min() / 100, highs.max() - low
    grid = low + np.append(0, np.geomspace(near, far, int(150 * np.log(far / near))))
    below = betainc(alpha[contends, None], beta[contends, None], grid).clip(1e-300)
    all_below = below.prod(axis=0)
    hazards = np.diff(np.log(below)).clip(0)
    pbest = np.zeros(len(alpha))
    pbest[contends] = hazards @ (np.diff(all_below).clip(0) / hazards.sum(axis=0).clip(1e-200))
    return pbest / pbest.sum(), float(low + np.trapezoid(1 - all_below, grid))


def _pairs(names: list[str], alpha: Floats, beta: Floats, draws: Floats) -> list[Pair]:
    means = alpha / (alpha + beta)
    grid = np.unique(betaincinv(alpha[:, None], beta[:, None], _LEVELS))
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
            lift_interval=tuple(np.quantile(draws[i] / draws[j] - 1, [0.025, 0.975]).tolist()),
            expected_loss=float(losses[i, j]),
            expected_loss_against=float(losses[j, i]),
        )
        for i, j in itertools.combinations(range(len(names)), 2)
    ]
