"""What has been learned, in the form that serving needs."""

from dataclasses import dataclass

from selector.bandit.arrays import Flags, Floats


@dataclass(frozen=True)
class Belief:
    """Every policy comes down to this: draw one of each arm's rates and take the largest."""

    rates: Floats  # [K, R]
    measuring: Flags  # [K] still in forced measurement
    epsilon: float = 0.0  # the share of traffic that is split evenly instead
    models: Floats | None = None  # [members, K, D] with features: linear models of the reward
    breached: Flags | None = None  # [K] with guardrails: the arms that have breached one
