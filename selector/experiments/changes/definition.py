"""Creating an experiment from a `Spec`, and bringing it up to a later one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from selector.bandit.contextual.features import check_features
from selector.errors import AdpickError, Conflict, NotFound, TooLarge
from selector.experiments.changes.checks import check_definition
from selector.experiments.delta import brief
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
    check_definition(name, options, listed)
    check_features(options.features, len(listed), options.replicates)
    known = current.arms if current else ()
    arms = _merge(known, listed, now, MAX_SPEC_BYTES - len(json.encode(options)))
    _check_parents(known, listed)
    if current is None:
        return Experiment(name=name, options=options, arms=arms, created_at=now)
    if current.archived and not current.idle:
        raise Conflict(f"{name!r} is archived: delete it to use its name again", "archived")
    updated = replace(current, options=options, arms=arms, archived=False, idle=False)
    if faults := list(
        _conflicts(current, updated, replaced_models(current, spec) & arms_with_data)
    ):
        raise Conflict("; ".join(faults))
    return replace(updated, verdict=None) if _reopens(current, updated) else updated


def spec_of(experiment: Experiment) -> Spec:
    """What would define the experiment as it is."""
    arms = [arm for arm in experiment.arms if not arm.retired]
    return Spec(
        **_fields(experiment.options, Options),
        arms=[ArmSpec(name=arm.name, **_fields(arm, ArmOptions)) for arm in arms],
    )


def patched(
    current: Experiment,
    options: Mapping[str, Any],
    add_arms: Sequence[str | int | ArmSpec],
    retire_arms: Collection[str],
) -> Spec:
    """The spec with only these changes. An arm that is added by name alone keeps its settings."""
    known = {arm.name: arm for arm in current.arms}
    if unknown := set(retire_arms) - known.keys():
        raise NotFound(f"{current.name!r} has no arm {min(unknown)!r}", "unknown_arm")
    arms = {str(arm.name): arm for arm in _arms(spec_of(current)) if arm.name not in retire_arms}
    for arm in add_arms:
        if not isinstance(arm, ArmSpec):
            arm = ArmSpec(name=arm, **_fields(known.get(str(arm), ArmOptions()), ArmOptions))
        if str(arm.name) in retire_arms:
            raise AdpickError(f"arm {arm.name!r} cannot be both added and retired")
        arms[str(arm.name)] = arm
    if not arms:
        raise Conflict(f"that would retire every arm of {current.name!r}: archive it instead")
    return Spec(**_fields(current.options, Options) | dict(options), arms=[*arms.values()])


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


def _merge(
    known: Sequence[Arm], listed: Sequence[Arm], now: float, room_bytes: int
) -> tuple[Arm, ...]:
    """Known arms keep their places, because their counts are stored by position."""
    unplaced = {arm.name: arm for arm in listed}
    arms = [_update(arm, unplaced.pop(arm.name, None), now) for arm in known]
    new = list(unplaced.values())
    if len(arms) + len(new) <= MAX_ARMS and len(json.encode([arms, new])) <= room_bytes:
        return (*arms, *new)
    return _make_room(arms, new, _spare_rows(arms, listed), now, room_bytes)


def _make_room(
    arms: list[Arm], new: list[Arm], spare: list[int], now: float, room_bytes: int
) -> tuple[Arm, ...]:
    """The arms that were retired first give up their places, and then their payloads."""
    excess_bytes = _size([*arms, *new]) - room_bytes
    while new and spare and (len(arms) + len(new) > MAX_ARMS or excess_bytes > 0):
        old = arms[row := spare.pop()]
        # Not `now`: the impression that brings a new arm was shown a moment ago.
        arms[row] = replace(new.pop(), since=((old.retired_at or old.added_at) + now) / 2)
        excess_bytes -= _size([old])
    while spare and excess_bytes > 0:
        old = arms[row := spare.pop()]
        arms[row] = replace(old, payload=None, coefficients=None, idle=False)
        excess_bytes -= _size([old]) - _size([arms[row]])
    if len(arms) + len(new) > MAX_ARMS:
        raise TooLarge(f"an experiment has at most {MAX_ARMS} arms, and parents of its arms")
    if excess_bytes > 0:
        raise TooLarge(f"an experiment's arms and options are at most {MAX_SPEC_BYTES:,} bytes")
    return (*arms, *new)


def _spare_rows(arms: Sequence[Arm], listed: Sequence[Arm]) -> list[int]:
    """Of retired arms that nothing inherits from. The last is the one that was retired first."""
    parents = {str(arm.inherits.arm) for arm in listed if arm.inherits}
    rows = [row for row, arm in enumerate(arms) if arm.retired and arm.name not in parents]
    return sorted(rows, key=lambda row: (arms[row].retired_at, row), reverse=True)


def _size(arms: Sequence[Arm]) -> int:
    return len(json.encode([brief(arm) for arm in arms]))


def _check_parents(known: Sequence[Arm], listed: Sequence[Arm]) -> None:
    parents = {arm.name: arm.inherits for arm in known}
    for arm in listed:
        if arm.inherits and arm.inherits != parents.get(arm.name):
            parent = str(arm.inherits.arm)
            ancestor: str | None = parent
            for _ in parents:
                if ancestor in (None, arm.name):
                    break
                inherits = parents.get(str(ancestor))
                ancestor = str(inherits.arm) if inherits else None
            if parent not in parents or ancestor == arm.name:
                raise AdpickError(
                    f"arm {arm.name!r} inherits from {parent!r}, which is no earlier arm"
                )
        parents[arm.name] = arm.inherits


def _update(arm: Arm, listed: Arm | None, now: float) -> Arm:
    if listed is None:
        return arm if arm.retired else replace(arm, retired=True, retired_at=now)
    # An arm that comes back, or is a new model under an old name, ramps up again.
    fresh = arm.retired or (arm.payload, arm.coefficients) != (listed.payload, listed.coefficients)
    added_at = (listed if fresh else arm).added_at
    updated = replace(listed, disabled=arm.disabled, added_at=added_at, since=arm.since)
    return arm if updated == arm else updated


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
    before = {arm.name for arm in current.arms if arm.idle or not arm.retired}
    after = {arm.name for arm in updated.arms if not arm.retired}
    return current.verdict is not None and (
        current.verdict.winner not in after or not after <= before
    )
