"""What is wrong with a definition that has the right types. Each check yields all its faults."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from selector.bandit.rules import BUILT_IN
from selector.errors import InvalidFields
from selector.experiments.experiment import Arm, Options
from selector.limits import MAX_NAME_LENGTH

_has_control_characters = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]").search  # Or surrogates.

Faults = Iterator[tuple[str, str]]  # Each is a field, and a sentence about it.


def check_definition(name: str, options: Options, arms: Sequence[Arm]) -> None:
    faults = [
        *(("name", fault) for fault in name_faults(name)),
        *(("arms", fault) for fault in (*_arm_faults(arms), *_start_faults(options, arms))),
        *_option_faults(options, arms),
        *_outcome_faults(options),
        *(("guardrails", fault) for fault in _guardrail_faults(options)),
    ]
    if faults:
        raise InvalidFields("; ".join(fault for _, fault in faults), dict(reversed(faults)))


def name_faults(name: str) -> Iterator[str]:
    if not 1 <= len(name) <= MAX_NAME_LENGTH:
        yield f"a name has 1 to {MAX_NAME_LENGTH} characters"
    elif name != name.strip() or _has_control_characters(name):
        yield f"the name {name!r} has control characters, or spaces at an end"
    elif "/" in name or name in (".", ".."):
        yield f"the name {name!r} cannot be part of a URL: it is a dot or two, or holds a slash"


def _arm_faults(arms: Sequence[Arm]) -> Iterator[str]:
    for name, count in Counter(arm.name for arm in arms).items():
        if count > 1:
            yield f"arm {name!r} is listed more than once"
    for arm in arms:
        if len(arm.name) > MAX_NAME_LENGTH:  # An integer's digits.
            yield f"an arm's name has at most {MAX_NAME_LENGTH} characters"
        elif not arm.name.strip() or _has_control_characters(arm.name):
            yield f"the name of arm {arm.name!r} is blank or has control characters"
    if sum(arm.max_share for arm in arms) < 1 - 1e-9:
        yield "the arms' max_share add up to less than 1, so some traffic would have no arm"


def _option_faults(options: Options, arms: Sequence[Arm]) -> Faults:
    if options.control is None and options.holdout:
        yield "holdout", "holdout needs a control arm"
    if options.control is None and options.mode == "observe":
        yield "mode", 'mode "observe" needs a control arm'
    if options.control is not None and options.control not in {arm.name for arm in arms}:
        yield "control", f"control {options.control!r} is not one of the arms"
    if (options.floor or 0) * len(arms) > 1 + 1e-9:
        yield "floor", f"{len(arms)} arms cannot each have a floor of {options.floor}"
    if options.reward != "click" and options.policy == "beta":
        yield (
            "policy",
            'policy "beta" counts clicks; with another reward use "bootstrap" or "gaussian"',
        )
    if options.reward == "click" and (options.prior.rate or 0) >= 1:
        yield "prior.rate", "prior.rate is a click rate, so it must be below 1"
    if options.features and options.policy != "bootstrap":
        yield "features", 'features need policy "bootstrap"'


def _outcome_faults(options: Options) -> Faults:
    for name, count in Counter(options.outcome_names).items():
        if count > 1:
            yield (
                "outcomes",
                f"outcome {name!r} is " + ("built in" if name in BUILT_IN else "listed twice"),
            )
    for outcome in options.outcomes:
        if outcome.name != outcome.name.strip() or _has_control_characters(outcome.name):
            yield (
                "outcomes",
                f"the outcome {outcome.name!r} has control characters, or spaces at an end",
            )
        if outcome.after == "impression" and options.window_s(outcome) > options.click_window_s:
            yield (
                "outcomes",
                f"after an impression, the window_s of {outcome.name!r} is at most click_window_s",
            )
    if options.reward not in options.outcome_names:
        yield (
            "reward",
            f"reward {options.reward!r} is not one of {', '.join(options.outcome_names)}",
        )


def _guardrail_faults(options: Options) -> Iterator[str]:
    if options.guardrails and options.control is None:
        yield "guardrails need a control arm"
    for guardrail in options.guardrails:
        name, low, high = guardrail.outcome, guardrail.min_lift, guardrail.max_lift
        if name not in options.outcome_names:
            yield f"guardrail {name!r} is not one of {', '.join(options.outcome_names)}"
        if low is None and high is None:
            yield f"the guardrail on {name!r} needs min_lift or max_lift"
        elif low is not None and high is not None and low >= high:
            yield f"the guardrail on {name!r} needs min_lift below max_lift"


def _start_faults(options: Options, arms: Sequence[Arm]) -> Iterator[str]:
    total = "clicks" if options.reward == "click" else "value"
    for arm in arms:
        if (arm.inherits or arm.prior) and options.features:
            yield f"arm {arm.name!r} cannot have `inherits` or `prior`, since there are features"
        if arm.prior is None:
            continue
        if getattr(arm.prior, total) is None or (total == "clicks" and arm.prior.value is not None):
            yield f"for this reward, the prior of arm {arm.name!r} takes `{total}`"
        elif (arm.prior.clicks or 0) > arm.prior.impressions:
            yield f"the prior of arm {arm.name!r} has more clicks than impressions"
