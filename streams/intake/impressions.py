"""A round's impressions, from the event to the block's row.

Python does as little as it can for each. What can be done for all at once is left to NumPy.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from selector.bandit.arrays import Floats, Ints
from selector.events.schema import Impression
from selector.policy.traces import Trace, read_trace, to_steps
from selector.policy.units import held_out
from selector.store.counts.rows import HOLDOUT, UNCOMPARED, VALUE_SCALE, Rows
from streams import blocks
from streams.blocks import RATIOS
from streams.intake.catalog import Entry

PLAIN_TRACE = 8  # The length of an unrestricted decision's trace.

_STAGED = [
    *blocks.ORIGIN,
    *blocks.ID,
    ("seed", ">u8"),  # As a digest.
    ("ts", "<i8"),
    ("at", "<i8"),
    *[("arm", "<u4"), ("arm_check", "<u2"), ("live_arms", "<u2")],  # An `Entry`'s one number.
    ("trace", "u1", (PLAIN_TRACE,)),
    ("probability", "<f8"),
    ("stated_importance", "<f8"),
]
pack_staged = struct.Struct("<Hq12s8sqqq8sdd").pack

_NOT_HEX = 2**32
_HEX = np.full(256, _NOT_HEX)
_HEX[list(b"0123456789abcdef")] = range(16)
_DIGITS = 16 ** np.arange(PLAIN_TRACE)[::-1]
_STEPS_PER_DOUBLING = to_steps(2) - to_steps(1)
_ROUNDING = 0.002  # Several times that of a trace's importance weight.


class Details(NamedTuple):
    place: int  # Among the staged rows.
    group: int
    rival_weight: int
    bid: int


class Staged:
    """The impressions whose features have one width."""

    def __init__(self) -> None:
        self.rows: list[bytes] = []
        self.details: list[Details] = []

    def add_details(
        self, entry: Entry, arm: int, event: Impression, text: bytes
    ) -> tuple[bool, float | None]:
        """For the next row. Returns whether it is restricted, and its importance if known."""
        trace = read_trace(text.decode()) if text else None
        if trace and trace.arm_check != arm >> 32 & 0xFFFF:
            trace = None
        restricted = event.restricted
        if restricted is None:
            restricted = event.rival is not None or bool(trace and trace.restricted)
        group, weight = _stratum(event.stratum), 0
        if arm & HOLDOUT == HOLDOUT:
            group = 0
        elif restricted:
            rival, rival_weight = _rival(entry, event, trace)
            paired = rival is not None and rival != arm & HOLDOUT and rival_weight
            group, weight = (rival or 0, to_steps(rival_weight)) if paired else (UNCOMPARED, 0)
        if (bid := round((event.bid or 0) * VALUE_SCALE)) or group or weight:
            self.details.append(Details(len(self.rows), group, weight, bid))
        traced = trace.importance if trace and trace.restricted and restricted else None
        return restricted, event.importance or traced

    def finish(self, width: int, detailed: bool) -> tuple[Rows, Ints]:
        """The block's rows, and when each was published."""
        fields: list[Any] = [*_STAGED, ("features", "i1", (width,))]
        staged = np.frombuffer(b"".join(self.rows), fields)
        rows = blocks.with_times(staged, blocks.impression_type(width, detailed))
        rows["importance"] = _importances(staged)
        if self.details:
            places, *columns = np.array(self.details).T
            for (name, _), column in zip(blocks.DETAILS, columns, strict=True):
                rows[name][places] = column
        return rows, staged["at"]


def adjust_for_holdout(entry: Entry, event: Impression, arm: int) -> tuple[int, float | None]:
    """The arm to count under, and the decision's probability among units that are not held out."""
    control = str(event.arm) == entry.options.control
    if control and held_out(entry.name, str(event.unit), entry.holdout):
        return arm | HOLDOUT, None
    share = entry.holdout
    return arm, event.probability and (event.probability - share * control) / (1 - share)


def _stratum(name: str | int | None) -> int:
    if name is None or name == "":
        return 0
    return 1 + xxh3_64_intdigest(str(name).encode()) % (UNCOMPARED - 1)


def _rival(entry: Entry, event: Impression, trace: Trace | None) -> tuple[int | None, float]:
    """Its position, and its weight."""
    if event.rival is not None and event.rival_weight is not None:
        key = entry.arms.get(str(event.rival))
        return None if key is None else key & HOLDOUT, event.rival_weight
    if trace and trace.rival_tag is not None:
        return entry.rivals.get(trace.rival_tag), trace.rival_weight
    return None, 0


def _importances(staged: Rows) -> Ints:
    """In a trace's steps, or 0: the event's own, or else its trace's, or its probability's.

    A probability does not say how many arms had a chance, so the trace wins where they agree.
    """
    stated, probability = staged["stated_importance"], staged["probability"]
    arms = np.where(probability < 1, staged["live_arms"], 1)
    implied = np.divide(1, probability * arms, out=np.zeros(len(arms)), where=probability > 1e-30)
    steps = _to_steps(np.where(stated > 0, stated, implied))
    if staged["trace"][:, 0].any():
        number = _HEX[staged["trace"]] @ _DIGITS
        traced, valid = number & 0xFFFF, number >> 16 == staged["arm_check"]
        share = np.maximum(RATIOS[traced] * probability, 1e-30)  # Of one arm in an even split.
        agrees = np.abs(share * np.rint(1 / share) - 1) < _ROUNDING
        steps = np.where(valid & (stated == 0) & (agrees | (probability == 0)), traced, steps)
    return steps


def _to_steps(ratios: Floats) -> Ints:
    known = ratios > 0
    steps = np.rint(np.log2(np.where(known, ratios, 1)) * _STEPS_PER_DOUBLING) + to_steps(1)
    return np.asarray(steps.clip(1, 2**16 - 1) * known, np.int64)
