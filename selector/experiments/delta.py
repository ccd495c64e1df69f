"""The difference between two revisions, as the control log stores it."""

from typing import Any

from msgspec import UNSET, Raw, Struct, defstruct, json
from msgspec.structs import asdict, fields, replace

from selector.experiments.experiment import Arm, Experiment, Options, decode_options

_BLANK = Experiment(name="", options=Options(), arms=(), created_at=0)
_SET_BY_THE_LOG = ("name", "number", "revision", "changed_at")
_PLAIN = [f for f in fields(Experiment) if f.name not in (*_SET_BY_THE_LOG, "options", "arms")]


class _BriefArm(Arm, frozen=True, kw_only=True, omit_defaults=True):
    pass


_Delta: type[Struct] = defstruct(
    "Delta",
    [
        ("options", Raw, Raw()),
        ("arms", dict[int, Arm], {}),  # By position.
        *((field.name, field.type, UNSET) for field in _PLAIN),
    ],
)
_decode = json.Decoder(_Delta).decode


def brief(arm: Arm) -> Arm:
    """Its JSON leaves out the defaults."""
    return _BriefArm(**asdict(arm))


def difference(before: Experiment | None, after: Experiment) -> Raw:
    old = before or _BLANK
    delta: dict[str, Any] = {
        field.name: value
        for field in _PLAIN
        if (value := getattr(after, field.name)) != getattr(old, field.name)
    }
    # In full, so that an experiment keeps its options when a release changes a default.
    if before is None or before.options != after.options:
        delta["options"] = after.options
    delta["arms"] = {
        row: brief(arm)
        for row, arm in enumerate(after.arms)
        if row >= len(old.arms) or arm != old.arms[row]
    }
    return Raw(json.encode(delta))


def with_difference(before: Experiment | None, delta: Raw, **given: Any) -> Experiment:
    """Raises `ValueError` if the delta is not one."""
    old = before or _BLANK
    changed = {name: value for name, value in asdict(_decode(delta)).items() if value is not UNSET}
    options, rows = bytes(changed.pop("options")), changed.pop("arms")
    if options:
        changed["options"] = decode_options(options)
    if changed.get("deleted"):
        changed["arms"] = ()
    elif rows:
        changed["arms"] = tuple((dict(enumerate(old.arms)) | rows).values())
    return replace(old, **changed, **given)
