"""What a unit's hash decides: whether it is held out, and which arm it sticks to.

Clients in other languages reproduce these results from docs/policy.md. Changing one moves visitors
between arms, and needs a new version of the policy document.
"""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh64_intdigest

from selector.bandit.arrays import Floats, Seeds


def held_out(experiment: str, unit: str, share: float) -> bool:
    """Raising the share keeps every unit that was already held out."""
    return _hash("holdout", experiment, unit) < share * 2.0**64


def arm_keys(experiment: str, arms: Iterable[str]) -> Seeds:
    """Odd, as a unit's key is, so that their product modulo 2^64 is never 0."""
    return np.array([_hash("arm", experiment, arm) | 1 for arm in arms], np.uint64)


def sticky_position(experiment: str, unit: str, keys: Seeds, probabilities: Floats) -> int:
    """Weighted rendezvous hashing: the arm with the highest ln(u) / p, for u uniform in (0, 1).

    A unit's u for an arm never changes, so it moves only to an arm whose probability has grown
    relative to that of its own.
    """
    uniforms = (keys * (_hash("unit", experiment, unit) | 1)) * 2.0**-64
    return int((np.log(uniforms) / probabilities).argmax())


def _hash(purpose: str, experiment: str, text: str) -> int:
    return xxh64_intdigest(f"{purpose}\n{experiment}\n{text}".encode(errors="surrogatepass"))
