"""Each policy as rates to draw from and a share of traffic to split evenly."""

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.inference.estimate import Estimate
from selector.bandit.inference.posterior import normal_scores

EXPLORATION_PER_ARM = 500  # Epsilon then falls to 1% after 50,000 impressions an arm.


def policy_rates(known: Estimate) -> Floats:
    """[B, K, R]: a request goes to the arm whose randomly drawn rate is largest."""
    rules, posterior = known.measure.rules, known.for_serving
    scores = rules.exploration * normal_scores(rules.replicates)
    match rules.policy:
        case "bootstrap":
            return known.replicates()
        case "beta":
            return posterior.at(scores)
        case "gaussian":
            return posterior.mean[..., None] + posterior.sd[..., None] * scores
        case "ucb1":
            event = 1.0 if rules.reward == "click" else np.sqrt(known.measure.noise.mean_square)
            bonus = rules.exploration * event * ucb1_bonus(known.evidence.size)
            return (posterior.mean + bonus)[..., None]
        case "epsilon-greedy" | "even":
            return posterior.mean[..., None]


def policy_epsilon(policy: str, arms: Floats | int, impressions: Floats) -> Floats:
    if policy == "epsilon-greedy":
        return np.minimum(1.0, EXPLORATION_PER_ARM * arms / (impressions + 1))
    return np.full(np.shape(impressions), float(policy == "even"))


def ucb1_bonus(impressions: Floats) -> Floats:
    """Auer, Cesa-Bianchi and Fischer (2002). An arm never shown comes first."""
    total = impressions.sum(axis=-1, keepdims=True)
    return np.asarray(np.sqrt(2 * np.log(np.maximum(total, 2)) / np.maximum(impressions, 1e-9)))
