"""Random effects: how far the arms' weights lie from the shared ones, learned from the data.

Every arm has an intercept of its own. The spread of the arms' slopes on a feature has a
spike-and-slab prior, so a feature that does not change the best arm costs little traffic. Spreads
are in units of the prior's standard deviation, which for clicks is about the pooled rate.
"""

from dataclasses import dataclass, replace

import numpy as np

from selector.bandit.arrays import Floats, Ints
from selector.bandit.contextual.pooling import Pooled, Sums

# The prior was chosen by simulating the scenarios of docs/context.md.
SPREADS = np.array([0, 0.1, 0.2, 0.4, 0.8, 1.6])
_ODDS_OF_SPREADS = np.array([0.1, 0.1, 0.2, 0.4, 0.2])  # Of those above zero.
_CHANCE_THAT_A_LONE_FEATURE_MATTERS = 0.8
_LEAST_MEAN_TO_MULTIPLY = 0.1  # A mean reward near zero cannot be scaled.


@dataclass(frozen=True)
class RandomEffects:
    owners: Ints  # [D - 1] the feature that each column belongs to
    intercept: Floats  # [D] the weights that one standard deviation of an arm's intercept adds

    def roots(self, spreads: Floats) -> Floats:
        """[N, D, D] square roots of the covariance, from [N, features] spreads."""
        roots = (
            np.eye(len(self.intercept)) * np.insert(spreads[:, self.owners], 0, 1, axis=1)[:, None]
        )
        roots[:, :, 0] = self.intercept
        return roots

    def pooled(self, sums: Sums, spreads: Floats) -> Pooled:
        roots = self.roots(spreads)
        return Pooled(sums, roots @ roots.mT)


def fit_random_effects(sums: Sums, owners: Ints, intercept_sd: float, mean: float) -> RandomEffects:
    """A better arm either adds to every context's reward or multiplies it, whichever fits better.

    Click rates tend to multiply, and a linear model would mistake that for an effect of features.
    `mean` is where the rewards were centred.
    """
    none = np.zeros((1, owners[-1] + 1))
    adding = RandomEffects(owners, intercept_sd * np.eye(1 + len(owners))[0])
    added = adding.pooled(sums, none)
    profile = added.shared[0, :, 0] + np.eye(1 + len(owners))[0] * mean
    if profile[0] < _LEAST_MEAN_TO_MULTIPLY:
        return adding
    multiplying = replace(adding, intercept=intercept_sd * profile / profile[0])
    gain = multiplying.pooled(sums, none).log_evidence() - added.log_evidence()
    return multiplying if gain[0] > 0 else adding


def draw_spreads(
    sums: Sums, effects: RandomEffects, members: int, rng: np.random.Generator
) -> Floats:
    """[members, features]: evenly spaced quantiles of each feature's posterior, shuffled.

    A feature is judged with the others at zero. Judged with them free, two features that say the
    same could each leave the work to the other.
    """
    features = int(effects.owners[-1]) + 1
    trials = (np.eye(features)[:, None] * SPREADS[:, None]).reshape(-1, features)
    evidence = effects.pooled(sums, trials).log_evidence().reshape(features, -1)
    matters = _CHANCE_THAT_A_LONE_FEATURE_MATTERS / np.sqrt(features)
    prior = np.insert(matters * _ODDS_OF_SPREADS, 0, 1 - matters)
    below = np.cumsum(prior * np.exp(evidence - evidence.max(axis=1, keepdims=True)), axis=1)
    quantiles = rng.permuted(np.tile(np.arange(0.5, members) / members, (features, 1)), axis=1)
    spreads: Floats = SPREADS[(quantiles.T[..., None] > below / below[:, -1:]).sum(axis=-1)]
    return spreads
