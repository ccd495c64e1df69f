"""Turns an experiment and what has been learned of it into a policy document."""

import math

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.bandit.belief import Belief
from selector.experiments.experiment import Arm, Experiment
from selector.policy.propensities import Propensities
from selector.policy.schema import Matrix, PolicyArm, PolicyDocument

_RAMP_STEPS = 1000  # This and the shortest step are specified in docs/policy.md.
_SHORTEST_STEP_S = 0.1
_FIRST_STEP = 1e-6  # Above zero, so that arms which all start ramping at once can be compared.


def build_document(experiment: Experiment, belief: Belief | None, now: float) -> PolicyDocument:
    options = experiment.options
    rows = [row for row, arm in enumerate(experiment.arms) if arm.live]
    arms = [experiment.arms[row] for row in rows]
    belief = _padded(belief, len(experiment.arms))
    rates, measuring = belief.rates[rows], belief.measuring[rows]
    ramps = [_ramp(arm, now) for arm in arms]
    paused = experiment.paused_shares
    return PolicyDocument(
        experiment=experiment.name,
        revision=experiment.revision,
        archived=experiment.archived,
        refresh_at=min((moves_at for _, moves_at in ramps if moves_at), default=None),
        arms=[
            PolicyArm(
                arm.name,
                arm.payload,
                is_measuring,
                arm.max_share * reached,
                None if paused is None else paused.get(arm.name, 0.0),
                arm.coefficients,
            )
            for arm, is_measuring, (reached, _) in zip(arms, measuring.tolist(), ramps, strict=True)
        ],
        pinned=experiment.pinned,
        control=None if options.control is None else str(options.control),
        holdout=options.holdout,
        preferred=_preferred(experiment, arms, rates, measuring),
        sticky=options.sticky,
        floor=options.floor,
        epsilon=float(belief.epsilon),
        rates=Matrix.of(rates),
        features=options.features,
        models=None if belief.models is None else Matrix.of(belief.models[:, rows]),
    )


def traffic_shares(experiment: Experiment, belief: Belief | None, now: float) -> dict[str, float]:
    """Every arm's propensity on a request that has no eligible list, unit or context."""
    shares = dict.fromkeys((arm.name for arm in experiment.arms), 0.0)
    document = build_document(experiment, belief, now)
    if document.arms and not document.archived:
        rules = Propensities(document)
        shares.update(zip(rules.names, rules.among(rules.all_rows, rules.no_context), strict=True))
    return shares


def _padded(belief: Belief | None, arms: int) -> Belief:
    """Pads the belief for arms that were added since, which start in forced measurement."""
    if belief is None:
        return Belief(np.zeros((arms, 1)), np.ones(arms, np.bool_))
    new = (0, arms - len(belief.rates))
    if new[1] <= 0:
        return belief
    return Belief(
        np.pad(belief.rates, (new, (0, 0))),
        np.pad(belief.measuring, new, constant_values=True),
        belief.epsilon,
        None if belief.models is None else np.pad(belief.models, ((0, 0), new, (0, 0))),
    )


def _ramp(arm: Arm, now: float) -> tuple[float, float | None]:
    """The part of its `max_share` that an arm has reached, and when that next changes.

    It moves in steps, so that servers which build a document at different times build the same one.
    """
    if not arm.ramp_s or now >= arm.added_at + arm.ramp_s:
        return 1.0, None
    step_s = max(arm.ramp_s / _RAMP_STEPS, _SHORTEST_STEP_S)
    steps = max(math.floor((now - arm.added_at) / step_s), 0)
    reached = max(steps * step_s / arm.ramp_s, _FIRST_STEP)
    return reached, arm.added_at + min((steps + 1) * step_s, arm.ramp_s)


def _preferred(
    experiment: Experiment, arms: list[Arm], rates: Floats, measuring: Flags
) -> list[str]:
    options, verdict = experiment.options, experiment.verdict
    names = [str(options.control)] if options.mode == "observe" else []
    if verdict and verdict.promoted:
        best_first = np.lexsort((-rates.mean(axis=1), measuring))
        names += [verdict.winner, *(arms[row].name for row in best_first.tolist())]
    live = {arm.name for arm in arms}
    return [name for name in dict.fromkeys(names) if name in live]
