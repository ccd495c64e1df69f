"""Evidence that an arm starts with: a part of another arm's, or totals from elsewhere.

It is a power prior (Ibrahim and Chen, 2000), made robust by a mixture with no prior at all
(Schmidli et al., 2014): the more an arm's own data disagree with it, the less it counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from selector.bandit.arrays import TINY, Floats, Ints
from selector.bandit.inference.evidence import Evidence

_ODDS_OF_A_LIKENESS = 4  # Schmidli et al. give the vague part a weight of 0.1 to 0.5.
_UNLIKE_SD = 0.3  # How far an arm that is not like its source lies from it, relatively.


@dataclass(frozen=True)
class Borrowed:
    """[B, K]. A parent comes before its heir."""

    parents: Ints
    weights: Floats  # 0 where an arm has no parent.
    impressions: Floats  # Given as totals.
    totals: Floats


def with_borrowed(own: Evidence, borrowed: Borrowed, dispersion: Floats) -> Evidence:
    rate, size, members = own.rate.copy(), own.size.copy(), np.arange(len(own.rate))
    for arm in np.flatnonzero((borrowed.weights + borrowed.impressions).any(axis=0)):
        parent = members, borrowed.parents[:, arm]
        inherited = borrowed.weights[:, arm] * size[parent]
        extra = inherited + borrowed.impressions[:, arm]
        start = (inherited * rate[parent] + borrowed.totals[:, arm]) / (extra + TINY)
        extra = _still_worth(extra, start, size[:, arm], rate[:, arm], dispersion[:, arm])
        size[:, arm] += extra
        rate[:, arm] += (start - rate[:, arm]) * extra / (size[:, arm] + TINY)
    factor = own.serving_factor ** (own.size / (size + TINY))
    return Evidence(rate, size, factor, own.serving_size + size - own.size, own.time_effect)


def _still_worth(
    extra: Floats, start: Floats, size: Floats, rate: Floats, dispersion: Floats
) -> Floats:
    """Borrowed impressions, as the mixture's variance has it after `size` of the arm's own."""
    per_impression = dispersion * np.abs(start) + TINY
    own, theirs = per_impression / (size + 1e-9), per_impression / (extra + 1e-9)
    alike, unlike = own + theirs, own + theirs + (_UNLIKE_SD * start) ** 2
    surprise = (rate - start) ** 2 * (1 / alike - 1 / unlike) - np.log(unlike / alike)
    likeness = expit(np.log(_ODDS_OF_A_LIKENESS) - surprise / 2)
    return np.asarray(
        likeness * extra * (size + 1) / (size + 1 + (1 - likeness) * extra * (size > 0))
    )
