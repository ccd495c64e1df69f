"""The one select function, which HTTP, gRPC and the SDK share."""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from selector.bandit.arrays import Seeds
from selector.bandit.contextual import features
from selector.errors import Conflict
from selector.policy.context_limits import check_echo
from selector.policy.ids import GENERATOR, new_decision_id
from selector.policy.messages import Ad, Decision, SelectRequest
from selector.policy.propensities import Odds
from selector.policy.ranking import Ranked, rank
from selector.policy.sampler import CACHE, Lottery
from selector.policy.schema import PolicyDocument
from selector.policy.units import arm_keys, held_out, sticky_position


class Policy:
    """Chooses by one document. It does no I/O, and threads may share it."""

    def __init__(
        self, document: PolicyDocument, random: Callable[[], float] = GENERATOR.random
    ) -> None:
        self.document = document
        self._random = random
        self._name = document.experiment
        self._arms = document.arms
        self._odds = Odds(document)
        self._identity = object()  # In cache keys, where `self` would keep the document alive.
        self._unit_matters = document.sticky or document.holdout > 0
        self._context_matters = document.models is not None
        self._ordinary = self._build_lottery(self._odds.all_rows, self._odds.no_context)

    def select(self, request: SelectRequest) -> Decision:
        """Raises Conflict if no arm may serve the request, or another AdpickError if it is bad."""
        unit, context, lottery = request.unit, request.context, self._ordinary
        if context is not None or request.arms is not None or lottery is None:
            lottery = self._lottery(request)
        if self._unit_matters and unit is not None and unit != "":
            row, probability, restricted = self._for_unit(lottery, str(unit))
        else:
            drawn = bisect(lottery.edges, self._random())
            row, probability = lottery.rows[drawn], lottery.probabilities[drawn]
            restricted = lottery.restricted
        arm = self._arms[row]
        decision = Decision(
            new_decision_id(),
            self._name,
            arm.name,
            probability,
            arm.payload,
            unit,
            context,
            restricted,
        )
        if request.candidates is not None:
            best = rank(request.candidates, arm.name, arm.coefficients, request.slots or 1)
            decision.ads = [_ad(decision, slot, ranked) for slot, ranked in enumerate(best)]
        return decision

    def _lottery(self, request: SelectRequest) -> Lottery:
        context = self._odds.no_context
        if request.context is not None:
            check_echo(request.context, request.slots or 1)
            if self._context_matters:
                context = features.encode(self.document.features, request.context)
        eligible = None if request.arms is None else frozenset(map(self._row_of, request.arms))
        key = (self._identity, eligible, context)
        lottery = CACHE.get(key)
        if lottery is None:
            rows = self._odds.all_rows if eligible is None else _known(eligible)
            build = self._shared_lottery if self._context_matters else self._new_lottery
            lottery = build(rows, context)
            CACHE.add(key, lottery, len(rows))
        return lottery

    def _shared_lottery(self, rows: Sequence[int], context: bytes) -> Lottery:
        """Numeric features make most contexts new, but the members vote alike in many of them."""
        favourites = self._odds.favourites(rows, context)
        key = (self._identity, tuple(rows), None, favourites)
        lottery = CACHE.get(key)
        if lottery is None:
            lottery = self._new_lottery(rows, context)
            CACHE.add(key, lottery, len(rows) + len(favourites) // 32)
        return lottery

    def _new_lottery(self, rows: Sequence[int], context: bytes) -> Lottery:
        lottery = self._build_lottery(rows, context)
        if lottery is None:
            raise self._refusal()
        return lottery

    def _build_lottery(self, rows: Sequence[int], context: bytes) -> Lottery | None:
        document = self.document
        if document.archived or not rows:
            return None
        chances = self._odds.among(rows, context)
        lottery = Lottery(rows, chances, restricted=len(rows) < len(self._arms))
        if document.holdout:
            chance_of = {self._arms[row].name: p for row, p in zip(rows, chances, strict=True)}
            if document.pinned not in chance_of:
                lottery.control_chance = chance_of.get(document.control or "")
        return lottery

    def _for_unit(self, lottery: Lottery, unit: str) -> tuple[int, float, bool]:
        """The row, its chance over units, and whether the choice was restricted."""
        if lottery.control_chance is None:
            drawn = self._draw(lottery, unit)
            return lottery.rows[drawn], lottery.probabilities[drawn], lottery.restricted
        share, control = self.document.holdout, self._odds.row_of[self.document.control or ""]
        chance_of_control = 1 - (1 - share) * (1 - lottery.control_chance)
        if held_out(self._name, unit, share):
            return control, chance_of_control, True
        drawn = self._draw(lottery, unit)
        row, chance = lottery.rows[drawn], (1 - share) * lottery.probabilities[drawn]
        return row, chance_of_control if row == control else chance, lottery.restricted

    def _draw(self, lottery: Lottery, unit: str) -> int:
        if not self.document.sticky:
            return bisect(lottery.edges, self._random())
        if lottery.race is None:
            lottery.race = self._arm_keys[lottery.rows], np.array(lottery.probabilities)
        return sticky_position(self._name, unit, *lottery.race)

    @cached_property
    def _arm_keys(self) -> Seeds:
        return arm_keys(self._name, self._odds.names)

    @cached_property
    def _row_of(self) -> Callable[[str | int], int | None]:
        """Finds an arm called "7" by 7 too."""
        rows: dict[str | int, int] = {}
        for name, row in self._odds.row_of.items():
            rows[name] = row
            if name.removeprefix("-").isdecimal() and str(int(name)) == name:
                rows[int(name)] = row
        return rows.get

    def _refusal(self) -> Conflict:
        if self.document.archived:
            return Conflict(f"experiment {self._name!r} is archived", "archived")
        return Conflict(f"no eligible arm of experiment {self._name!r} is live", "no_live_arm")


def _known(rows: frozenset[int | None]) -> list[int]:
    return sorted(row for row in rows if row is not None)


def _ad(decision: Decision, slot: int, ranked: Ranked) -> Ad:
    """The first ad has the decision's id, so publishing the decision too counts nothing twice."""
    return Ad(
        f"{decision.decision_id}-{slot}" if slot else decision.decision_id,
        decision.experiment,
        decision.arm,
        decision.probability,
        ranked.candidate.id,
        ranked.ctr,
        ranked.score,
        decision.unit,
        decision.context,
        decision.restricted,
    )
