"""Creating an experiment from a `Spec`, and bringing it up to a later one."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from selector.bandit.contextual.features import check_features
from selector.errors import AdpickError, Conflict, TooLarge
from selector.experiments.changes.checks import definition_faults
from selector.experiments.experiment import Arm, ArmOptions, ArmSpec, Experiment, Options, Spec
from selector.limits import MAX_ARMS, MAX_SPEC_BYTES

FIXED_OPTIONS = ("replicates", "click_window_s", "reward", "features")
"""The stored counts are laid out by these."""


def apply_spec(
    current: Experiment | None, name: str, spec: Spec, now: float, arms_with_data: set[str]
) -> Experiment:
    """The experiment that `spec` asks for. What an operator has done to it stays in force."""
    control = None if spec.control is None else str(spec.control)
    options = replace(Options(**_fields(spec, Options)), control=control)
    listed = [
        Arm(name=str(arm.name), added_at=now, **_fields(arm, ArmOptions)) for arm in _arms(spec)
    ]
    if faults := definition_faults(name, options, listed):
        raise AdpickError("; ".join(faults))
    arms = _merge(current.arms if current else (), listed)
    _check_parents(arms)
    check_features(options.features, len(arms), options.replicates)
    if len(json.encode([options, arms])) > MAX_SPEC_BYTES:
        raise TooLarge(f"an experiment's arms and options are at most {MAX_SPEC_BYTES:,} bytes")
    if current is None:
        return Experiment(name=name, options=options, arms=arms, created_at=now)
    if current.archived:
        raise Conflict(f"{name!r} is archived, and its name is not reused", "archived")
    updated = replace(current, options=options, arms=arms)
    if faults := list(
        _conflicts(current, updated, replaced_models(current, spec) & arms_with_data)
    ):
        raise Conflict("; ".join(faults))
    return replace(updated, verdict=None) if _reopens(current, updated) else updated


def replaced_models(current: Experiment, spec: Spec) -> set[str]:
    """The arms that `spec` turns into another model without saying `keep_data`."""
    models = {arm.name: (arm.payload, arm.coefficients) for arm in current.arms}
    return {
        name
        for arm in _arms(spec)
        if (name := str(arm.name)) in models
        and not arm.keep_data
        and models[name] != (arm.payload, arm.coefficients)
    }


def _arms(spec: Spec) -> list[ArmSpec]:
    return [arm if isinstance(arm, ArmSpec) else ArmSpec(name=arm) for arm in spec.arms]


def _fields(value: Struct, base: type[Struct]) -> dict[str, Any]:
    return {field: getattr(value, field) for field in base.__struct_fields__}


def _merge(known: Sequence[Arm], listed: Sequence[Arm]) -> tuple[Arm, ...]:
    """Known arms keep their places, because their counts are stored by position."""
    unplaced = {arm.name: arm for arm in listed}
    kept = [_update(arm, unplaced.pop(arm.name, None)) for arm in known]
    if len(kept) + len(unplaced) > MAX_ARMS:
        raise TooLarge(f"an experiment has at most {MAX_ARMS} arms, retired ones included")
    return (*kept, *unplaced.values())


def _check_parents(arms: Sequence[Arm]) -> None:
    earlier: set[str] = set()
    for arm in arms:
        if arm.inherits and not arm.retired and str(arm.inherits.arm) not in earlier:
            parent = str(arm.inherits.arm)
            raise AdpickError(f"arm {arm.name!r} inherits from {parent!r}, which is no earlier arm")
        earlier.add(arm.name)


def _update(arm: Arm, listed: Arm | None) -> Arm:
    if listed is None:
        return replace(arm, retired=True)
    # An arm that comes back, or is a new model under an old name, ramps up again.
    fresh = arm.retired or (arm.payload, arm.coefficients) != (listed.payload, listed.coefficients)
    return replace(listed, disabled=arm.disabled, added_at=(listed if fresh else arm).added_at)


def _conflicts(current: Experiment, updated: Experiment, mixed: set[str]) -> Iterator[str]:
    for option in FIXED_OPTIONS:
        if getattr(current.options, option) != getattr(updated.options, option):
            was = "" if option == "features" else f" from {getattr(current.options, option)}"
            yield f"{option} cannot change{was}: keep it, or start another experiment"
    if updated.options.outcomes[: len(current.options.outcomes)] != current.options.outcomes:
        yield "outcomes can only be added to, at the end: keep those that there are"
    for name in sorted(mixed):
        yield (
            f"arm {name!r} has data, so its payload and coefficients cannot change: give the new "
            'model a new name, or set "keep_data": true to count both as one'
        )
    live = {arm.name for arm in updated.arms if arm.live}
    if not live:
        yield "every listed arm is disabled: enable one first"
    if updated.pinned is not None and updated.pinned not in live:
        yield f"arm {updated.pinned!r} is pinned: unpin it before retiring it"


def _reopens(current: Experiment, updated: Experiment) -> bool:
    before, after = ({arm.name for arm in e.arms if not arm.retired} for e in (current, updated))
    return current.verdict is not None and (
        current.verdict.winner not in after or not after <= before
    )
