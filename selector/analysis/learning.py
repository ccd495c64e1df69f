"""From an experiment's counts to the belief that its servers choose by."""

from dataclasses import replace

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.bandit.belief import Belief
from selector.bandit.contextual.fitting import fit
from selector.bandit.counts.tally import Tally
from selector.bandit.inference.estimate import Estimate, estimate
from selector.bandit.policies import policy_epsilon, policy_rates
from selector.experiments.experiment import Experiment


def believe(experiment: Experiment, tally: Tally, now: float) -> Belief:
    """Learns from every event so far, closed click window or not. One row for each arm."""
    return belief_from(experiment, estimate(tally, experiment.options, live_arms(experiment)))


def belief_from(experiment: Experiment, known: Estimate) -> Belief:
    options, live = experiment.options, live_arms(experiment)
    shown = known.tally.impressions.sum(axis=0)
    return Belief(
        rates=policy_rates(known),
        measuring=shown < options.forced_impressions,
        epsilon=policy_epsilon(options.policy, int(live.sum()), int(shown[live].sum())),
        models=_models(experiment, known),
    )


def live_arms(experiment: Experiment) -> Flags:
    return np.array([arm.live for arm in experiment.arms])


def _models(experiment: Experiment, known: Estimate) -> Floats | None:
    """Impressions count by their level here too, or a new arm would pay for its young ones."""
    options, tally = experiment.options, known.tally
    if tally.xx is None:
        return None
    return fit(replace(tally, xx=tally.xx * known.level[:, None, None]), options.features, options)
