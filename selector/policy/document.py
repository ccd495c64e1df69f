"""Turns an experiment and what has been learned of it into a policy document."""

import math

import numpy as np
from msgspec.structs import replace

from selector.bandit.arrays import Flags
from selector.bandit.belief import Belief
from selector.bandit.matching import floor_for
from selector.experiments.experiment import Arm, Experiment
from selector.policy.propensities import Propensities
from selector.policy.schema import Matrix, PolicyArm, PolicyDocument

_RAMP_STEPS = 1000  # This and the shortest step are specified in docs/policy.md.
_SHORTEST_STEP_S = 0.1
_FIRST_STEP = 1e-6  # Above zero, so that arms which all start ramping at once can be compared.
_LOWEST_RATE = -1e30  # Below any real one, and finite, so that a mean or a dot product is too.


def build_document(experiment: Experiment, belief: Belief | None, now: float) -> PolicyDocument:
    options, verdict = experiment.options, experiment.verdict
    rows = [row for row, arm in enumerate(experiment.arms) if arm.live]
    arms = [experiment.arms[row] for row in rows]
    belief = _of_rows(_padded(belief, len(experiment.arms)), rows)
    ramps = [_ramp(arm, now) for arm in arms]
    caps = [arm.max_share * reached for arm, (reached, _) in zip(arms, ramps, strict=True)]
    if belief.breached is not None and belief.breached.any():
        floor = max(floor_for(options.floor, len(arms)), _FIRST_STEP)
        caps = np.where(belief.breached, np.minimum(caps, floor), caps).tolist()
        belief = _never_winning(belief, belief.breached)
    paused = experiment.paused_shares
    document = PolicyDocument(
        experiment=experiment.name,
        created_at=experiment.created_at,
        revision=experiment.revision,
        archived=experiment.archived,
        refresh_at=min((moves_at for _, moves_at in ramps if moves_at), default=None),
        arms=[
            PolicyArm(
                arm.name,
                arm.payload,
                measuring,
                cap,
                None if paused is None else paused.get(arm.name, 0.0),
                arm.coefficients,
            )
            for arm, measuring, cap in zip(arms, belief.measuring.tolist(), caps, strict=True)
        ],
        pinned=experiment.pinned,
        control=None if options.control is None else str(options.control),
        holdout=options.holdout,
        preferred=_preferred(experiment, arms, belief),
        watch=options.watch if verdict and verdict.watched and options.mode == "serve" else 0.0,
        sticky=options.sticky,
        floor=options.floor,
        epsilon=float(belief.epsilon),
        rates=Matrix.of(belief.rates),
        features=options.features,
        models=None if belief.models is None else Matrix.of(belief.models),
    )
    return replace(document, shares=Propensities(document).of_all())


def traffic_shares(experiment: Experiment, belief: Belief | None, now: float) -> dict[str, float]:
    """Every arm's propensity on a request that has no eligible list, unit or context."""
    live = build_document(experiment, belief, now).shares or {}
    return {arm.name: live.get(arm.name, 0.0) for arm in experiment.arms}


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
        None if belief.breached is None else np.pad(belief.breached, new),
    )


def _of_rows(belief: Belief, rows: list[int]) -> Belief:
    return Belief(
        belief.rates[rows],
        belief.measuring[rows],
        belief.epsilon,
        None if belief.models is None else belief.models[:, rows],
        None if belief.breached is None else belief.breached[rows],
    )


def _never_winning(belief: Belief, losers: Flags) -> Belief:
    """With a cap alone, a loser that won every draw would leave the rest an even split."""
    models = belief.models
    if models is not None:
        intercept_only = np.eye(1, models.shape[-1]) * _LOWEST_RATE
        models = np.where(losers[:, None], intercept_only, models)
    rates = np.where(losers[:, None], _LOWEST_RATE, belief.rates)
    return Belief(rates, belief.measuring & ~losers, belief.epsilon, models, losers)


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


def _preferred(experiment: Experiment, arms: list[Arm], belief: Belief) -> list[str]:
    options, verdict = experiment.options, experiment.verdict
    names = [str(options.control)] if options.mode == "observe" else []
    if verdict and verdict.promoted:
        breached = np.zeros(len(arms), np.bool_) if belief.breached is None else belief.breached
        others = np.array([arm.name != verdict.winner for arm in arms], np.bool_)
        # An operator may name a winner that has breached a guardrail. A verdict may not keep one.
        last = breached & (others | verdict.watched)
        best_first = np.lexsort((-belief.rates.mean(axis=1), belief.measuring, others, last))
        names += [arms[row].name for row in best_first.tolist()]
    live = {arm.name for arm in arms}
    return [name for name in dict.fromkeys(names) if name in live]
