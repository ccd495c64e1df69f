"""The kinds of request in a batch: how common each is, how much it clicks, and who may serve it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from selector.bandit.arrays import Flags, Floats, Ints
from selector.offline.simulate.scenario import Scenario

_LISTS_IN_A_BATCH = 16
_LEVEL_SD = 0.7  # Of a request's log click rate, where lists go with it.


@dataclass(frozen=True)
class Requests:
    """C kinds that each list L arms."""

    shares: Floats  # [C] of the batch
    levels: Floats  # [runs, C]
    arms: Ints  # [runs, C, L]
    stratum: int | None  # None: restricted, since a live arm is not listed.
    split: tuple[float, ...] | None = None  # Set where the policy has no say.

    def of[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """[runs, C, L, ...] from [runs, K, ...]."""
        return np.asarray(values[np.arange(len(values))[:, None, None], self.arms])


def draw_requests(
    scenario: Scenario, live: Flags, affinities: Floats, shown: int, rng: np.random.Generator
) -> list[Requests]:
    """`affinities` is [runs, K]: how much more often an arm is listed where clicks are likely."""
    if scenario.listed:
        scores = rng.standard_normal((len(affinities), _LISTS_IN_A_BATCH))
        appeal = scores[..., None] * affinities[:, None]
        appeal = np.where(live, appeal + rng.gumbel(size=appeal.shape), -np.inf)
        levels = np.exp(_LEVEL_SD * scores - _LEVEL_SD**2 / 2)
        shares = np.full(_LISTS_IN_A_BATCH, 1 / _LISTS_IN_A_BATCH)
        return [Requests(shares, levels, np.argsort(appeal)[..., -scenario.listed :], None)]
    kinds = []
    for number, placement in enumerate(scenario.placements):
        arms = [row for row in np.flatnonzero(live) if row in (placement.eligible or [row])]
        split = placement.split or scenario.split(shown)
        kinds.append(
            Requests(
                np.array([placement.share]),
                np.full((len(affinities), 1), placement.level),
                np.tile(arms, (len(affinities), 1, 1)),
                None if len(arms) < live.sum() else number * bool(placement.split),
                split and tuple(split[row] for row in arms),
            )
        )
    return kinds
