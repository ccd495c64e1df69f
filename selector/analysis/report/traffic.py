"""Each arm's share of the traffic, for a batch of experiments."""

from collections.abc import Sequence

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.belief import Belief
from selector.bandit.decision import Decision
from selector.bandit.matching import shares
from selector.experiments.experiment import Experiment
from selector.policy.document import traffic_shares


def traffic(
    experiments: Sequence[Experiment], decision: Decision, beliefs: Sequence[Belief], now: float
) -> Floats:
    """[B, K], as their policy documents have it. Those that only match are computed together."""
    live, found = decision.state.live, np.zeros(decision.state.live.shape)
    matched = np.array([_only_matches(each, now) for each in experiments])
    matched &= live.any(axis=-1) & ~decision.breached.any(axis=-1)
    for member in np.flatnonzero(~matched).tolist():
        found[member] = list(traffic_shares(experiments[member], beliefs[member], now).values())
    counts = live.sum(axis=-1) * matched
    for count in np.unique(counts[matched]).tolist():
        arms = live & (members := counts == count)[:, None]
        found[arms] = shares(
            decision.rates[arms].reshape(members.sum(), count, -1),
            decision.measuring[arms].reshape(-1, count),
            floor=decision.rules.floor,
            epsilon=decision.epsilon[members, None],
        ).ravel()
    return found


def _only_matches(experiment: Experiment, now: float) -> bool:
    """No context, control or cap comes between its rates and its traffic."""
    options, verdict = experiment.options, experiment.verdict
    return not (
        options.features
        or options.mode != "serve"
        or experiment.archived
        or experiment.pinned is not None
        or experiment.paused_shares is not None
        or (verdict and verdict.promoted)
        or any(arm.max_share < 1 or now < arm.added_at + arm.ramp_s for arm in experiment.arms)
    )
