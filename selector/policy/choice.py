"""The one select function, which HTTP, gRPC and the SDK share."""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np

from selector.bandit.arrays import Seeds
from selector.bandit.contextual import features
from selector.errors import Conflict
from selector.policy.ids import GENERATOR, new_decision_id
from selector.policy.json_limits import check_context
from selector.policy.messages import Ad, Decision, SelectRequest
from selector.policy.propensities import Propensities
from selector.policy.ranking import Candidate, Ranked, rank, scoring_test
from selector.policy.sampler import CACHE, Sampler
from selector.policy.schema import PolicyDocument
from selector.policy.traces import (
    RESTRICTED,
    arm_tag,
    rival_weight,
    slot_id,
    write_rival,
    write_trace,
)
from selector.policy.units import arm_keys, held_out, sticky_position


class Policy:
    """Selects by one policy document. It does no I/O, and threads may share it."""

    def __init__(
        self, document: PolicyDocument, random: Callable[[], float] = GENERATOR.random
    ) -> None:
        self.document = document
        self._random = random
        self._name = document.experiment
        self._arms = document.arms
        self._propensities = rules = Propensities(document)
        self._identity = object()  # In cache keys, where `self` would keep the document alive.
        self._unit_matters = document.sticky or document.holdout > 0
        self._context_matters = document.models is not None
        shares = rules.of_all() if document.shares is None else document.shares
        in_order = [shares[name] for name in rules.names] if shares else []
        self._default_sampler = self._build_sampler(rules.all_rows, in_order) if shares else None

    def lacking(self, arms: Sequence[str | int]) -> list[str]:
        """Those of `arms` that it cannot serve."""
        if self.document.archived:
            return list(map(str, arms))
        return list(map(str, filterfalse(self._rows.__contains__, arms)))

    def select(self, request: SelectRequest) -> Decision:
        """Raises Conflict if no arm may serve the request, or another AdpickError if it is bad."""
        unit, context, sampler = request.unit, request.context, self._default_sampler
        if context is not None or request.arms is not None or sampler is None:
            sampler = self._sampler(request)
        if self._unit_matters and unit is not None and unit != "":
            sampler, drawn, probability = self._for_unit(sampler, str(unit))
            share = sampler.probabilities[drawn]
        else:
            drawn = bisect(sampler.cdf, self._random())
            share = probability = sampler.probabilities[drawn]
        arm = self._arms[sampler.rows[drawn]]
        importance = 1 / (share * len(sampler.rows))
        trace = sampler.traces.get(drawn)
        if trace is None:
            tag = arm_tag(self._name, arm.name)
            trace = sampler.traces[drawn] = write_trace(tag, importance, False)
        decision = Decision(
            new_decision_id(trace),
            self._name,
            arm.name,
            probability,
            arm.payload,
            unit,
            context,
            False,
            importance,
        )
        if request.candidates is not None:
            self._rank(decision, sampler, drawn, request.candidates, request.slots or 1)
        elif sampler.restricted:
            self._restrict(decision, sampler, drawn, sampler.rival(drawn, self._random()))
        return decision

    def _restrict(
        self, decision: Decision, sampler: Sampler, drawn: int, rival: int | None
    ) -> None:
        decision.restricted = True
        decision.decision_id += RESTRICTED
        if rival is not None:
            weight = rival_weight(sampler.probabilities[drawn], sampler.probabilities[rival])
            decision.rival = name = self._arms[sampler.rows[rival]].name
            decision.rival_weight = weight
            decision.decision_id += write_rival(arm_tag(self._name, name), weight)

    def _rank(
        self, decision: Decision, sampler: Sampler, drawn: int, ads: list[Candidate], slots: int
    ) -> None:
        """An arm that cannot score the ads would have failed, so it is no part of a comparison."""
        arms, arm, can_score = self._arms, self._arms[sampler.rows[drawn]], scoring_test(ads)
        best = rank(ads, arm.name, arm.coefficients, slots)
        if sampler.restricted or not all(can_score(each.name, each.coefficients) for each in arms):
            rival = sampler.rival(drawn, self._random())
            other = arm if rival is None else arms[sampler.rows[rival]]
            able = can_score(other.name, other.coefficients)
            self._restrict(decision, sampler, drawn, rival if able else None)
        decision.ads = [_ad(decision, slot, ranked) for slot, ranked in enumerate(best)]
        decision.bid = best[0].candidate.bid if best else None

    def _sampler(self, request: SelectRequest) -> Sampler:
        rows: Sequence[int] = self._propensities.all_rows
        context = self._propensities.no_context
        if request.context is not None:
            check_context(request.context, request.slots or 1)
            if self._context_matters:
                context = features.encode(self.document.features, request.context)
        eligible = None if request.arms is None else frozenset(map(self._rows.get, request.arms))
        key = (self._identity, eligible, context)
        sampler = CACHE.get(key)
        if sampler is None:
            if eligible is not None:
                rows = _known(eligible)
            if self.document.archived or not rows:
                raise self._conflict()
            sampler = self._build_sampler(rows, self._propensities.among(rows, context))
            CACHE.add(key, sampler, len(rows))
        return sampler

    def _conflict(self) -> Conflict:
        if self.document.archived:
            return Conflict(f"experiment {self._name!r} is archived", "archived")
        return Conflict(f"no eligible arm of experiment {self._name!r} is live", "no_live_arm")

    def _build_sampler(self, rows: Sequence[int], propensities: list[float]) -> Sampler:
        document = self.document
        sampler = Sampler(rows, propensities, len(rows) < len(self._arms))
        if document.holdout:
            by_name = {self._arms[row].name: p for row, p in zip(rows, propensities, strict=True)}
            if document.pinned not in by_name:
                sampler.control_probability = by_name.get(document.control or "")
        return sampler

    def _for_unit(self, sampler: Sampler, unit: str) -> tuple[Sampler, int, float]:
        """The unit's own sampler, its position there, and its propensity averaged over units."""
        if sampler.control_probability is None:
            drawn = self._draw(sampler, unit)
            return sampler, drawn, sampler.probabilities[drawn]
        share, holdout = self.document.holdout, self._holdout_sampler
        p_control = 1 - (1 - share) * (1 - sampler.control_probability)
        if held_out(self._name, unit, share):
            return holdout, 0, p_control
        drawn = self._draw(sampler, unit)
        if sampler.rows[drawn] == holdout.rows[0]:
            return sampler, drawn, p_control
        return sampler, drawn, (1 - share) * sampler.probabilities[drawn]

    def _draw(self, sampler: Sampler, unit: str) -> int:
        if not self.document.sticky:
            return bisect(sampler.cdf, self._random())
        if sampler.rendezvous is None:
            sampler.rendezvous = self._arm_keys.take(sampler.rows), np.array(sampler.probabilities)
        return sticky_position(self._name, unit, *sampler.rendezvous)

    @cached_property
    def _holdout_sampler(self) -> Sampler:
        control = self._propensities.row_of[self.document.control or ""]
        return Sampler([control], [1.0], restricted=True)

    @cached_property
    def _arm_keys(self) -> Seeds:
        return arm_keys(self._name, self._propensities.names)

    @cached_property
    def _rows(self) -> dict[str | int, int]:
        """Finds an arm called "7" by 7 too."""
        rows: dict[str | int, int] = {}
        for name, row in self._propensities.row_of.items():
            rows[name] = row
            if name.removeprefix("-").isdecimal() and str(int(name)) == name:
                rows[int(name)] = row
        return rows


def _known(rows: frozenset[Any]) -> list[int]:
    return sorted(rows - {None} if None in rows else rows)


def _ad(decision: Decision, slot: int, ranked: Ranked) -> Ad:
    return Ad(
        slot_id(decision.decision_id, slot),
        decision.experiment,
        decision.arm,
        decision.probability,
        ranked.candidate.id,
        ranked.ctr,
        ranked.score,
        decision.unit,
        decision.context,
        decision.restricted,
        decision.importance,
        decision.rival,
        decision.rival_weight,
        ranked.candidate.bid,
    )
