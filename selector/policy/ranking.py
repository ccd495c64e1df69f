"""The ads to show: the candidates with the highest CTR × bid, as the chosen click model sees it."""

from collections.abc import Callable, Mapping, Sequence
from heapq import nlargest
from itertools import repeat
from math import exp, isnan
from operator import contains
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from selector.errors import AdpickError
from selector.limits import MAX_ID_LENGTH, MAX_VALUE

INTERCEPT = "intercept"


class Candidate(Struct, frozen=True, gc=False, omit_defaults=True):
    """An ad that could be shown. An arm uses its entry in `scores`, or else the `features`."""

    id: Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    bid: Annotated[float, Meta(ge=0, le=MAX_VALUE)] | None = None
    scores: dict[str, Annotated[float, Meta(ge=0, le=1)]] | None = None
    features: dict[str, float] | None = None


class Ranked(NamedTuple):
    candidate: Candidate
    ctr: float
    score: float  # CTR × bid, where no bid counts as 1


def rank(
    candidates: Sequence[Candidate], arm: str, coefficients: Mapping[str, float] | None, slots: int
) -> list[Ranked]:
    """The best `slots` candidates, best first. Equal ones keep the order they came in."""
    ctrs = [
        c.scores[arm] if c.scores and arm in c.scores else _predict(c, arm, coefficients)
        for c in candidates
    ]
    scores = [
        ctr if c.bid is None else ctr * c.bid for c, ctr in zip(candidates, ctrs, strict=True)
    ]
    best = nlargest(slots, range(len(scores)), key=scores.__getitem__)
    return [Ranked(candidates[i], ctrs[i], scores[i]) for i in best]


def scoring_test(candidates: Sequence[Candidate]) -> Callable[[str, object], bool]:
    """Tells from an arm's name and coefficients whether `rank` has what it needs for the arm."""
    every = [candidate.scores or () for candidate in candidates]
    featureless = [each.scores or () for each in candidates if each.features is None]

    def can_score(arm: str, coefficients: object) -> bool:
        return all(map(contains, every if coefficients is None else featureless, repeat(arm)))

    return can_score


def _predict(candidate: Candidate, arm: str, coefficients: Mapping[str, float] | None) -> float:
    """The logistic model's CTR. A missing feature or coefficient counts as 0."""
    if coefficients is None or candidate.features is None:
        lack = "the arm has no `coefficients`" if coefficients is None else "no `features`"
        raise _unscorable(candidate, f"has no entry in `scores` for arm {arm!r}, and {lack}")
    weight_of = coefficients.get
    logit = weight_of(INTERCEPT, 0.0)
    for name, value in candidate.features.items():
        logit += weight_of(name, 0.0) * value
    if logit > -700.0:  # exp() overflows a double just past 709.
        return 1.0 / (1.0 + exp(-logit))
    if isnan(logit):
        raise _unscorable(candidate, "has `features` that are too large or not numbers")
    return 0.0


def _unscorable(candidate: Candidate, reason: str) -> AdpickError:
    return AdpickError(f"candidate {candidate.id!r} {reason}", "unscorable_candidate")
