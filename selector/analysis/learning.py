"""From experiments and their counts to the decision, and to the beliefs that servers choose by."""

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec.structs import replace

from selector.bandit.arrays import Floats
from selector.bandit.belief import Belief
from selector.bandit.contextual.fitting import fit
from selector.bandit.counts.tally import Tally
from selector.bandit.decision import Decision, State
from selector.bandit.inference.borrowing import Borrowed
from selector.experiments.experiment import Experiment


def batch_key(experiment: Experiment) -> Hashable:
    """Experiments with equal keys can be tallied and decided in one batch."""
    return replace(experiment.options, control=None), len(experiment.arms), tuple(experiment.cuts)


def decide(experiments: Sequence[Experiment], tally: Tally, watermark: float) -> Decision:
    state = State(
        live=np.array([[arm.live for arm in each.arms] for each in experiments]),
        trusted=np.array([[not arm.disabled for arm in each.arms] for each in experiments]),
        control=np.array([each.row_of(each.options.control) for each in experiments]),
        winner=np.array([each.row_of(each.watched_winner) for each in experiments]),
        evidence_from_s=np.array([float(each.evidence_from) for each in experiments]),
        resumed_at_s=np.array([each.resumed_at or -np.inf for each in experiments]),
        borrowed=_borrowed(experiments),
    )
    return Decision(experiments[0].options, tally, state, watermark)


def beliefs(experiments: Sequence[Experiment], decision: Decision) -> list[Belief]:
    """They learn from every event so far, closed window or not. One row for each arm."""
    parts = zip(decision.rates, decision.measuring, decision.epsilon.tolist(), strict=True)
    breached = decision.breached if decision.rules.guardrails else [None] * len(experiments)
    return [
        Belief(*part, _models(experiments[member], decision, member), breached[member])
        for member, part in enumerate(parts)
    ]


def _models(experiment: Experiment, decision: Decision, member: int) -> Floats | None:
    """Impressions count by their time effects here too, or a new arm would pay for young ones."""
    tally, reward = decision.tally, decision.reward
    if tally.matured_xx is None or tally.xy is None:
        return None
    rows = np.flatnonzero([not arm.retired for arm in experiment.arms])
    xx = (
        tally.matured_xx[member, rows] * decision.own.evidence.time_effect[member, rows, None, None]
    )
    event_rate = (reward.counts.events[member].sum() + 1) / (reward.shown[member].sum() + 1)
    fitted = fit(
        xx, tally.xy[member, rows], event_rate, experiment.options.features, decision.rules
    )
    models = np.zeros((len(fitted), len(experiment.arms), fitted.shape[-1]))
    models[:, rows] = fitted
    return models


def _borrowed(experiments: Sequence[Experiment]) -> Borrowed | None:
    if not any(arm.inherits or arm.prior for each in experiments for arm in each.arms):
        return None
    table = np.zeros((4, len(experiments), len(experiments[0].arms)))
    for member, experiment in enumerate(experiments):
        for row, arm in enumerate(experiment.arms):
            if arm.inherits and (parent := experiment.row_of(arm.inherits.arm)) >= 0:
                table[:2, member, row] = parent, arm.inherits.weight
            if arm.prior:
                table[2:, member, row] = arm.prior.impressions, arm.prior.earned
    return Borrowed(table[0].astype(np.int64), *table[1:])
