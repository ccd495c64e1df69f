"""Whether each arm keeps an outcome within its bounds, relative to the control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.inference.comparison import but_for, clearly_above, relative_lift
from selector.bandit.inference.posterior import Posterior
from selector.bandit.rules import Guardrail

ERROR = 0.05
"""The chance that harmless arms ever breach any guardrail, and that a harmful one ever passes."""


@dataclass(frozen=True)
class Check:
    """[B, K]: one guardrail. An arm that has neither breached nor passed it is still open."""

    guardrail: Guardrail
    lifts: Floats  # [B, K, 3] the estimate and its interval
    breached: Flags
    passed: Flags


def check_guardrails(
    guardrails: Sequence[Guardrail], posteriors: Mapping[str, Posterior], control: Ints, live: Flags
) -> list[Check]:
    """Any bound of any arm could raise a false alarm, so they share the error (Bonferroni).

    A winner must pass every bound, so there each may have the whole of it (intersection-union).
    """
    judged = but_for(live, control)
    bounds = sum((each.min_lift is not None) + (each.max_lift is not None) for each in guardrails)
    error = ERROR / np.maximum(bounds * judged.sum(axis=-1, keepdims=True), 1)
    checks = []
    for guardrail in guardrails:
        arms = posteriors[guardrail.outcome]
        base = arms.of(control)
        sides = [(arms, base.lifted(guardrail.max_lift))] if guardrail.max_lift is not None else []
        if guardrail.min_lift is not None:
            sides.append((base.lifted(guardrail.min_lift), arms))
        breached = judged & np.any([clearly_above(a, b, error) for a, b in sides], axis=0)
        passed = ~judged | np.all([clearly_above(b, a, ERROR) for a, b in sides], axis=0)
        checks.append(Check(guardrail, relative_lift(arms, base), breached, passed))
    return checks
