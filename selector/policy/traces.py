"""What a decision id carries, so that an impression of three fields is still compared fairly.

A decision among fewer than all live arms also draws a *rival* from the other eligible arms, by
their probabilities. An outcome of arm i with rival j adds w = (1 − pᵢ) / (2 − pᵢ − pⱼ) to a sum
M[i, j]. A request then adds as much to M[i, j] as to M[j, i] on average, times the two arms' rates,
so the ratio of the sums is that of the rates, whatever the placement, hour or list.

docs/policy.md specifies the trace. Stored events hold it, so its meaning must never change.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from xxhash import xxh64_intdigest

SEPARATOR = "~"
RESTRICTED = "r"

_STEPS = 1024  # In each doubling: 16 bits then span 2^±32, to within 0.04%.
_ONE = 2**15
_parts = re.compile("([0-9a-f]{4})([0-9a-f]{4})(?:(r)(?:([0-9a-f]{8})([0-9a-f]{4}))?)?").fullmatch
_slot = re.compile(f"([0-9a-f]{{25,}})-[0-9]{{1,2}}({SEPARATOR}[0-9a-fr]+)").fullmatch


class Trace(NamedTuple):
    arm_check: int  # The low 16 bits of the arm's tag. With another arm, the trace is void.
    importance: float  # 1 ÷ (the arm's probability × the number of arms that had a chance)
    restricted: bool
    rival_tag: int | None
    rival_weight: float


@lru_cache(maxsize=4096)
def arm_tag(experiment: str, arm: str) -> int:
    text = f"tag\n{experiment}\n{arm}"
    return xxh64_intdigest(text.encode(errors="surrogatepass")) & 0xFFFF_FFFF


def rival_weight(probability: float, rival_probability: float) -> float:
    return (1 - probability) / (2 - probability - rival_probability)


def write_trace(tag: int, importance: float, restricted: bool) -> str:
    """What ends the id. A restricted one is followed by `write_rival`, if there is a rival."""
    digits = ((tag & 0xFFFF) << 16 | to_steps(importance)).to_bytes(4).hex()
    return SEPARATOR + digits + RESTRICTED * restricted


def write_rival(tag: int, weight: float) -> str:
    return (tag << 16 | to_steps(weight)).to_bytes(6).hex()


def read_trace(text: str) -> Trace | None:
    """From what follows an id's last separator."""
    if not (found := _parts(text)):
        return None
    check, importance, restricted, rival, weight = found.groups()
    return Trace(
        int(check, 16),
        from_steps(int(importance, 16)),
        bool(restricted),
        int(rival, 16) if rival else None,
        from_steps(int(weight, 16)) if rival else 0.0,
    )


def slot_id(decision_id: str, slot: int) -> str:
    """The id of a decision's ad. The first has the decision's, so publishing both counts once."""
    return decision_id.replace(SEPARATOR, f"-{slot}{SEPARATOR}") if slot else decision_id


def request_id(decision_id: str) -> str:
    """Undoes `slot_id`, so that one request's ads are resampled together. Other ids stay whole."""
    found = _slot(decision_id)
    return found[1] + found[2] if found else decision_id


def to_steps(ratio: float) -> int:
    """A positive number in 16 bits, on a logarithmic scale. It is never 0."""
    steps = round(math.log2(ratio or 2.0**-32) * _STEPS) + _ONE
    return steps if 0 < steps < 2 * _ONE else 1 if steps < 1 else 2 * _ONE - 1


def from_steps(steps: int) -> float:
    return math.exp2((steps - _ONE) / _STEPS)
