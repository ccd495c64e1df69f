"""The one runner: it plays trials of any world, scores what they served, and sums up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from selector.analysis.report.schema import OutcomeReport
from selector.bandit.arrays import Floats

Advance = Callable[[int], object]

_CURVE_POINTS = 1000


class Served(NamedTuple):
    """[runs, kinds of request, the arms that each may get]."""

    impressions: Floats  # Expected.
    rates: Floats  # True.


class Trial(Protocol):
    figures: dict[str, Floats]  # One row a run, complete once it has been played.

    def play(self) -> Iterator[list[Served]]:
        """Yields what each batch served."""


class Summary(Struct):
    """docs/simulate.md explains each field. One that does not apply is None."""

    name: str
    regret: float
    regret_p95: float
    stopped: float
    wrong_winner: float
    beyond_tolerance: float
    median_stop: float | None
    median_stop_days: float | None
    reward: float
    final_reward: float
    final_best_share: float
    coverage: float | None
    lift_established: float | None
    reopenings: float | None
    breached: float | None
    median_breach: float | None
    lift: float | None
    true_lift: float | None
    lift_coverage: float | None
    gain: float | None
    true_gain: float | None
    gain_coverage: float | None
    wrong_segments: float | None
    outcomes: dict[str, list[OutcomeReport]]


@dataclass(frozen=True)
class Result:
    summary: Summary
    impressions: Floats  # The points of the curves below, which are means over the runs.
    regret: Floats
    reward: Floats
    best_share: Floats


def run_trials(
    policy: str, trials: Iterable[Trial], impressions: int, advance: Advance = lambda _: None
) -> Result:
    """`advance` is told how many impressions have been played."""
    curves, figures = np.zeros((4, _CURVE_POINTS)), defaultdict(list)
    for trial in trials:
        regrets, shown = np.zeros(1), 0.0
        for batch in trial.play():
            scores = sum(map(_score, batch), np.zeros((4, 1)))
            regrets, shown = regrets + scores[1], shown + scores[0, 0]
            curves[:, int((shown - 0.5) / impressions * _CURVE_POINTS)] += scores.sum(axis=1)
            advance(round(scores[0].sum()))
        for name, values in (trial.figures | {"regret": regrets}).items():
            figures[name].append(values)
    found = {name: np.concatenate(parts) for name, parts in figures.items()}
    curves = curves[:, curves[0] > 0] / len(found["regret"])
    widths, lost, earned, on_best = curves
    summary = _summary(policy, found, curves)
    return Result(summary, widths.cumsum(), lost.cumsum(), earned / widths, on_best / widths)


def _score(served: Served) -> Floats:
    """[4, runs]: impressions, expected reward lost and earned, and impressions on the best arm."""
    gaps = served.rates.max(axis=-1, keepdims=True) - served.rates
    return np.array(
        [(served.impressions * by).sum(axis=(1, 2)) for by in (1, gaps, served.rates, gaps == 0)]
    )


def _summary(policy: str, found: dict[str, Floats], curves: Floats) -> Summary:
    def over_runs(name: str, average: Callable[[Floats], object] = np.mean) -> float | None:
        values = found.get(name, np.zeros(0))
        values = values[~np.isnan(values)]
        return float(np.asarray(average(values))) if len(values) else None

    def happened(name: str) -> float | None:
        return float(np.mean(~np.isnan(found[name]))) if name in found else None

    shown = curves[0].cumsum()
    whole, final = curves.sum(axis=1), curves[:, shown > 0.9 * shown[-1] + 1e-6].sum(axis=1)
    return Summary(
        name=policy,
        regret=float(found["regret"].mean()),
        regret_p95=float(np.quantile(found["regret"], 0.95)),
        stopped=happened("stop") or 0.0,
        wrong_winner=over_runs("wrong") or 0.0,
        beyond_tolerance=over_runs("beyond_tolerance") or 0.0,
        median_stop=over_runs("stop", np.median),
        median_stop_days=over_runs("stop_days", np.median),
        reward=float(whole[2] / whole[0]),
        final_reward=float(final[2] / final[0]),
        final_best_share=float(final[3] / final[0]),
        coverage=over_runs("covered"),
        lift_established=over_runs("established"),
        reopenings=over_runs("reopenings"),
        breached=happened("breach"),
        median_breach=over_runs("breach", np.median),
        lift=over_runs("lift"),
        true_lift=over_runs("true_lift"),
        lift_coverage=over_runs("lift_covered"),
        gain=over_runs("gain"),
        true_gain=over_runs("true_gain"),
        gain_coverage=over_runs("gain_covered"),
        wrong_segments=over_runs("wrong_segments"),
        outcomes={
            name.removeprefix("outcome:"): [
                OutcomeReport.of(*arm) for arm in runs.mean(axis=0).tolist()
            ]
            for name, runs in found.items()
            if name.startswith("outcome:")
        },
    )
