"""Each policy as rates to draw from and a share of traffic to split evenly."""

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.inference.estimate import Estimate
from selector.bandit.inference.posterior import normal_scores

EXPLORATION_PER_ARM = 500


def policy_rates(known: Estimate) -> Floats:
    """[..., K, R]: a request goes to the arm whose randomly drawn rate is largest."""
    rules, posterior = known.rules, known.plain
    scores = rules.exploration * normal_scores(rules.replicates)
    match rules.policy:
        case "bootstrap":
            return known.replicates()
        case "beta":
            return posterior.at(scores)
        case "gaussian":
            return posterior.mean[..., None] + posterior.sd[..., None] * scores
        case "ucb1":
            click = 1.0 if rules.reward == "click" else known.start.sd / rules.prior.clicks**0.5
            bonus = rules.exploration * click * ucb1_bonus(known.size)
            return (posterior.mean + bonus)[..., None]
        case "epsilon-greedy" | "even":
            return posterior.mean[..., None]


def policy_epsilon(policy: str, arms: int, impressions: float) -> float:
    if policy == "epsilon-greedy":
        return min(1.0, EXPLORATION_PER_ARM * arms / (impressions + 1))
    return float(policy == "even")


def ucb1_bonus(impressions: Floats) -> Floats:
    """Auer, Cesa-Bianchi and Fischer (2002). An arm never shown comes first."""
    total = impressions.sum(axis=-1, keepdims=True)
    return np.asarray(np.sqrt(2 * np.log(np.maximum(total, 2)) / np.maximum(impressions, 1e-9)))
