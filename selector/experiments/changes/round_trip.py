"""Reads a definition as a user writes it, or as `/definition` gives it."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, defstruct
from msgspec.structs import asdict, fields

from selector.experiments.experiment import Arm, ArmSpec, Experiment, Name, Options, Spec
from selector.experiments.validation import convert
from selector.limits import MAX_ARMS


def _with_state(name: str, written: type[Struct], stored: type[Struct]) -> Any:
    """`written`, which also takes the other fields of `stored`."""
    state = [f for f in fields(stored) if f.name not in written.__struct_fields__]
    return defstruct(name, [(f.name, f.type, UNSET) for f in state], bases=(written,), kw_only=True)


DefinedArm = _with_state("DefinedArm", ArmSpec, Arm)
_Arms: Any = Annotated[list[Name | int | DefinedArm], Meta(min_length=1, max_length=2 * MAX_ARMS)]  # type: ignore[valid-type]


class _Written(Struct, kw_only=True, forbid_unknown_fields=True):
    options: Options
    arms: _Arms


Definition = _with_state("Definition", _Written, Experiment)


def read_spec(body: Any) -> Spec:
    """Of a stored definition, the options and the arms that are not retired. Controls stay."""
    if not (isinstance(body, dict) and "options" in body):
        return convert(body, Spec)
    definition = convert(body, Definition)
    arms = [_arm(arm) for arm in definition.arms if not getattr(arm, "retired", False)]
    return convert({**asdict(definition.options), "arms": arms}, Spec)


def _arm(arm: Any) -> str | int | ArmSpec:
    if isinstance(arm, str | int):
        return arm
    return ArmSpec(**{field: getattr(arm, field) for field in ArmSpec.__struct_fields__})
