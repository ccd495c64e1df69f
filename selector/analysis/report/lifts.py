"""What the leader, and the system as a whole, have gained."""

from dataclasses import replace
from typing import Any

import numpy as np

from selector.analysis.report.schema import Holdout, Lift
from selector.bandit.arrays import Floats
from selector.bandit.counts.tally import CLICK, OutcomeCounts, Tally
from selector.bandit.decision import Decision, State
from selector.bandit.inference.comparison import relative_lift, value_remaining
from selector.experiments.experiment import Experiment


class Lifts:
    def __init__(self, decision: Decision) -> None:
        posterior, leader = decision.known.posterior, decision.standing.leader
        over = decision.baseline(leader, posterior)
        self._arms = np.column_stack([leader, over]).tolist()
        self._lifts = relative_lift(posterior.of(leader), posterior.of(over))[:, 0].tolist()
        self._gains = decision.gain.tolist()
        self._logged = decision.tally.logged.any(axis=-1) | ~decision.reward.shown.any(axis=-1)
        self.established = decision.established(leader).tolist()
        self.value_remaining = value_remaining(posterior, leader, decision.contenders).tolist()

    def leader(self, member: int, experiment: Experiment) -> str:
        leader: int = self._arms[member][0]
        return experiment.arms[leader].name

    def lift(self, member: int, experiment: Experiment) -> Lift | None:
        arm, over = (experiment.arms[row].name for row in self._arms[member])
        lift, low, high = self._lifts[member]
        return (
            None if arm == over else Lift(arm=arm, over=over, estimate=lift, interval=(low, high))
        )

    def gain(self, member: int) -> tuple[float | None, tuple[float, float] | None]:
        """None where no impression says what chance it had."""
        gain, low, high = self._gains[member]
        return (gain, (low, high)) if self._logged[member] else (None, None)


def holdouts(decision: Decision, held: Tally | None, share: float) -> list[Holdout | None]:
    """`held` has one arm, and the periods and strata of the other traffic."""
    batch = len(decision.state.live)
    empty = Holdout(impressions=0, clicks=0, ctr=0) if share else None
    if held is None:
        return [empty] * batch
    both, none, first = np.ones((batch, 2), np.bool_), np.full(batch, -1), np.zeros(batch, np.int64)
    state = State(both, both, none, none, np.zeros(batch), np.full(batch, -np.inf))
    rules = decision.rules
    pair = Decision(rules, _side_by_side(decision.tally, held), state, decision.watermark)
    posterior = pair.own.posterior
    lifts = relative_lift(posterior.of(first), posterior.of(first + 1))[:, 0].tolist()
    shown, clicks = pair.reward.shown[:, 1].tolist(), pair.measure(CLICK).totals[:, 1].tolist()
    compared = (pair.tally.compared.sum(axis=(1, 2)).min(axis=-1) > 0).tolist()
    established = pair.established(first).tolist()
    return [
        Holdout(
            impressions=round(shown[n]),
            clicks=round(clicks[n]),
            ctr=clicks[n] / shown[n],
            lift=lifts[n][0] if compared[n] else None,
            interval=(lifts[n][1], lifts[n][2]) if compared[n] else None,
            lift_established=established[n],
        )
        if shown[n]
        else empty
        for n in range(batch)
    ]


def _side_by_side(rest: Tally, held: Tally) -> Tally:
    """A tally with one arm for each of these. A unit has the same weights on every arm."""

    def joined(first: Floats, second: Floats, axis: int = -1) -> Floats:
        return np.stack([first.sum(axis=axis), second.sum(axis=axis)], axis=axis)

    def counts(first: OutcomeCounts, second: OutcomeCounts) -> OutcomeCounts:
        names = ("events", "totals", "compared", "gains", "delays_s", "roots")
        columns: Any = {name: joined(getattr(first, name), getattr(second, name)) for name in names}
        return OutcomeCounts(**columns, sums=joined(first.sums, second.sums, axis=1))

    return replace(
        rest,
        impressions=joined(rest.impressions, held.impressions),
        compared=joined(rest.compared, held.compared),
        counts=joined(rest.counts, held.counts, axis=1),
        outcomes={name: counts(each, held.outcomes[name]) for name, each in rest.outcomes.items()},
    )
