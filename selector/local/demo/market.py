"""Visitors, ads, and four click models that differ only in how well they rank the ads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from selector.bandit.arrays import Floats

ADS = ("shoes", "flights", "coffee", "headphones", "insurance")

APPEAL = np.array([0.012, 0.004, 0.002, 0.001, 0.001])
"""A visitor's chance of clicking their favourite ad, their second favourite, and so on."""

TRUE_CTR = {"popularity": 0.005, "logistic": 0.007, "gbdt": 0.009, "neural": 0.011}

# A model knows a visitor's tastes with this chance, and otherwise guesses. Showing its top ad then
# earns the CTR above.
_SKILL = (np.array(list(TRUE_CTR.values())) - APPEAL.mean()) / (APPEAL.max() - APPEAL.mean())


@dataclass(frozen=True)
class Visitors:
    appeal: Floats  # [visitor, ad]: the truth, which only the click depends on
    scores: Floats  # [visitor, ad, model]: what each model predicts
    uniforms: Floats  # [visitor]: a click happens if this is below the ad's appeal

    def candidates(self) -> list[list[dict[str, Any]]]:
        """Each visitor's `candidates`, as a select request carries them."""
        return [
            [
                {"id": ad, "scores": dict(zip(TRUE_CTR, predicted, strict=True))}
                for ad, predicted in zip(ADS, visitor, strict=True)
            ]
            for visitor in self.scores.tolist()
        ]

    def click(self, shown: list[str]) -> list[bool]:
        """Whether each visitor clicks the ad that they were shown."""
        chance = self.appeal[np.arange(len(shown)), [ADS.index(ad) for ad in shown]]
        return list(self.uniforms < chance)


def arrive(count: int, rng: np.random.Generator) -> Visitors:
    appeal = rng.permuted(np.tile(APPEAL, (count, 1)), axis=1)
    guesses = rng.permuted(np.tile(APPEAL[:, None], (count, 1, len(_SKILL))), axis=1)
    knows = rng.random((count, 1, len(_SKILL))) < _SKILL
    return Visitors(appeal, np.where(knows, appeal[:, :, None], guesses), rng.random(count))
