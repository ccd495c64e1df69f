"""Turns the moves that the evidence wants into moves that break no guardrail and add up to zero.

Money is in whole cents, so that the total is conserved exactly.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from selector.errors import Conflict

CENTS = 100
NEW_DAYS = 7
JUDGED_SPEND = 30
JUDGED_IMPRESSIONS = 1000
CPA_CONFIDENCE = 0.8

Span = tuple[int, int]  # Both ends included.
STAY = (0, 0)


@dataclass(frozen=True)
class Guardrails:
    max_move: float = 0.2
    min_move: float = 0.05
    new_share: float = 0.05
    max_cpa: float | None = None

    def __post_init__(self) -> None:
        # It also keeps the search in `_add_to_zero` short: wide spans merge.
        if self.min_move > self.max_move / 2 > 0:
            raise Conflict(
                "--min-move must be at most half of --max-move, or moves can seldom offset each "
                f"other. Lower it to {self.max_move / 2:g}"
            )


@dataclass(frozen=True)
class Campaign:
    name: str
    budget: int
    wanted: int  # The change that the evidence asks for.
    chance_more_helps: float
    new: bool
    judged: bool
    over_cpa: bool


@dataclass(frozen=True)
class Room:
    """How far one campaign may move. Any move but none is at least `step`."""

    step: int
    cut: int
    rise: int
    owed: int  # A rise that it must get.

    def spans(self) -> list[Span]:
        rises = (max(self.step, self.owed), self.rise)
        spans = [rises] if self.owed else [STAY, (-self.cut, -self.step), rises]
        return [(low, high) for low, high in spans if low <= high]

    def allowed(self, wanted: int) -> int:
        move = min(max(wanted, -self.cut), self.rise)
        if self.owed:
            return max(move, self.owed)
        return move if abs(move) >= self.step else 0


@dataclass(frozen=True)
class Move:
    change: int
    reasons: list[str]


def plan_moves(campaigns: Sequence[Campaign], rails: Guardrails) -> list[Move]:
    kept = _up(rails.new_share * sum(campaign.budget for campaign in campaigns))
    rooms = [_room(campaign, rails, kept) for campaign in campaigns]
    changes = _balance(campaigns, rooms)
    if changes is None:
        owed = [repr(c.name) for c, room in zip(campaigns, rooms, strict=True) if room.owed]
        raise _conflict(
            ", ".join(owed),
            rails,
            f"the total is conserved, and the others cannot pay for it in moves of "
            f"{_percent(rails.min_move)} to {_percent(rails.max_move)} (--min-move, --max-move), "
            "with new and unjudged campaigns protected",
        )
    finer = _balance(campaigns, [replace(room, step=CENTS) for room in rooms]) or changes
    return [
        Move(change, _reasons(campaign, room, change, rails, stuck=bool(fine and not change)))
        for campaign, room, change, fine in zip(campaigns, rooms, changes, finer, strict=True)
    ]


def _up(cents: float) -> int:
    return math.ceil(round(cents, 4))


def _percent(share: float) -> str:
    return f"{share * 100:g}%"


def _likely(chance: float) -> str:
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _reach(campaign: Campaign, rails: Guardrails) -> int:
    return -_up(-rails.max_move * campaign.budget)


def _room(campaign: Campaign, rails: Guardrails, kept: int) -> Room:
    step = max(CENTS, _up(rails.min_move * campaign.budget))
    reach = _reach(campaign, rails)
    spare = campaign.budget - (kept if campaign.new else 0)
    owed = max(step, -spare) if spare < 0 else 0
    if owed and campaign.over_cpa:
        other = "it may get no more while it is likely to exceed the cost per acquisition"
        raise _conflict(repr(campaign.name), rails, f"{other} (--max-cpa)")
    if owed > reach:
        other = (
            f"that takes a rise of at least {owed / CENTS:,.2f}, and a budget moves by at most "
            f"{_percent(rails.max_move)} a day (--max-move), here {reach / CENTS:,.2f}"
        )
        raise _conflict(repr(campaign.name), rails, other)
    if not campaign.judged:
        return Room(step, 0, owed, owed)
    return Room(step, min(reach, max(spare, 0)), 0 if campaign.over_cpa else reach, owed)


def _conflict(names: str, rails: Guardrails, other: str) -> Conflict:
    return Conflict(
        f"the guardrails cannot all hold. With under {NEW_DAYS} days of data, {names} must have "
        f"{_percent(rails.new_share)} of the total (--new-share), but {other}. Relax one of them"
    )


def _balance(campaigns: Sequence[Campaign], rooms: Sequence[Room]) -> list[int] | None:
    """The side that wants less gets it, and the other is scaled down to match, weakest first."""
    wanted = [room.allowed(c.wanted) for c, room in zip(campaigns, rooms, strict=True)]
    chance = [campaign.chance_more_helps for campaign in campaigns]
    rises, cuts = sum(w for w in wanted if w > 0), -sum(w for w in wanted if w < 0)
    larger = 1 if rises > cuts else -1
    scale = min(rises, cuts) / max(rises, cuts, 1)
    preferred = [round(w * scale) if w * larger > 0 else w for w in wanted]
    toward = [_between(room.spans(), w) for room, w in zip(rooms, wanted, strict=True)]
    everyone = range(len(rooms))
    order = sorted(everyone, key=lambda i: (wanted[i] * larger > 0, chance[i] * larger))
    if (changes := _add_to_zero(toward, preferred, order)) is not None:
        return changes
    # What is owed to new campaigns must be paid even without evidence: the least promising pay.
    order = sorted(everyone, key=lambda i: (not rooms[i].owed, -chance[i]))
    preferred = [min(w, room.owed) for room, w in zip(rooms, wanted, strict=True)]
    return _add_to_zero([room.spans() for room in rooms], preferred, order)


def _between(spans: list[Span], wanted: int) -> list[Span]:
    clipped = ((max(low, min(wanted, 0)), min(high, max(wanted, 0))) for low, high in spans)
    return [(low, high) for low, high in clipped if low <= high]


def _add_to_zero(
    options: list[list[Span]], preferred: list[int], order: list[int]
) -> list[int] | None:
    """Gives each in turn the move nearest its preference that those after it can still offset."""
    reachable = [[STAY]]
    for i in reversed(order):
        sums = ((a + c, b + d) for a, b in options[i] for c, d in reachable[-1])
        reachable.append(_merge(sums))
    if not any(low <= 0 <= high for low, high in reachable.pop()):
        return None
    changes, due = [0] * len(order), 0
    for i in order:
        later = reachable.pop()
        fits = ((max(a, due - d), min(b, due - c)) for a, b in options[i] for c, d in later)
        nearest = (min(max(preferred[i], low), high) for low, high in fits if low <= high)
        changes[i] = min((abs(move - preferred[i]), move) for move in nearest)[1]
        due -= changes[i]
    return changes


def _merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def _reasons(
    campaign: Campaign, room: Room, change: int, rails: Guardrails, stuck: bool
) -> list[str]:
    """It is `stuck` if it stays, but would move were there no least move."""
    if not campaign.budget:
        return ["Paused: a budget of 0 stays 0."]
    wanted, allowed, reach = campaign.wanted, room.allowed(campaign.wanted), _reach(campaign, rails)
    judged, chance = campaign.judged, campaign.chance_more_helps
    reasons = {
        f"Under {NEW_DAYS} days of data: it keeps {_percent(rails.new_share)} of the total.": (
            campaign.new and (room.owed > 0 or (judged and room.cut < min(-wanted, reach)))
        ),
        f"Not judged before {JUDGED_SPEND} of spend and {JUDGED_IMPRESSIONS:,} impressions.": (
            not judged
        ),
        f"More budget is {_likely(chance)} likely to earn more here than elsewhere.": (
            judged and wanted > 0
        ),
        f"Its last unit of budget is {_likely(1 - chance)} likely to earn more elsewhere.": (
            judged and wanted < 0
        ),
        "The evidence points neither way.": judged and wanted == 0,
        f"No rise: over {CPA_CONFIDENCE:.0%} likely to exceed the cost per acquisition.": (
            campaign.over_cpa
        ),
        f"Limited to {_percent(rails.max_move)} a day.": abs(wanted) > abs(change) == reach > 0,
        f"A move under {_percent(rails.min_move)}, or under one unit, is skipped (--min-move).": (
            judged and not change and 0 < min(abs(wanted), reach) < room.step
        ),
        "Held back: the others cannot offset more, and the total is conserved.": (
            abs(change) < abs(allowed) and change * allowed >= 0 and not stuck
        ),
        f"Held back: only a move under {_percent(rails.min_move)} would balance the total. Lower "
        "--min-move to allow one.": stuck and allowed != 0,
        "Moved to fund a new campaign's minimum and conserve the total.": (
            abs(change) > abs(allowed) or change * allowed < 0
        ),
    }
    return [reason for reason, holds in reasons.items() if holds]
