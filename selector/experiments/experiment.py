"""An experiment: what a user asks for (`Spec`) and what the control topic holds (`Experiment`)."""

import functools
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, json
from msgspec.structs import force_setattr

from selector.bandit.contextual.features import Feature
from selector.bandit.rules import Rules, Seconds
from selector.limits import MAX_ARMS, MAX_NAME_LENGTH

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
StopReason = Literal["pbest", "no_difference", "manual"]


class Options(Rules, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every setting of an experiment but its arms."""

    control: Name | int | None = None
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    sticky: bool = False
    mode: Literal["serve", "observe"] = "serve"
    on_verdict: Literal["promote", "alert"] = "promote"
    features: tuple[Feature, ...] = ()


@functools.lru_cache(4096)
def decode_options(text: bytes) -> Options:
    """Equal texts give one object, which many experiments can share."""
    return json.decode(text, type=Options)


def shared(options: Options) -> Options:
    return decode_options(json.encode(options))


@functools.lru_cache(4096, typed=True)
def _interned(value: object) -> object:
    return value


class Inherits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arm starts from this share of another arm's evidence."""

    arm: Name | int
    weight: Annotated[float, Meta(gt=0, le=1)] = 0.2


class ArmPrior(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arm starts from these totals. `value` is that of a reward other than clicks."""

    impressions: Annotated[float, Meta(gt=0, le=1e15)]
    clicks: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    value: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None

    @property
    def earned(self) -> float:
        return (self.clicks or 0) if self.value is None else self.value


class ArmOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, gc=False):
    payload: Any = None
    max_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    ramp_s: Seconds = 0
    coefficients: dict[str, float] | None = None
    inherits: Inherits | None = None
    prior: ArmPrior | None = None


class ArmSpec(ArmOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Name | int
    keep_data: bool = False


class Spec(Options, frozen=True, kw_only=True, forbid_unknown_fields=True):
    arms: Annotated[list[Name | int | ArmSpec], Meta(min_length=1, max_length=MAX_ARMS)]


class Arm(ArmOptions, frozen=True, kw_only=True):
    name: str
    added_at: float  # Its ramp starts here.
    retired: bool = False
    disabled: bool = False
    retired_at: float = 0
    idle: bool = False  # It was retired for having no traffic, and a select brings it back.
    since: float = 0  # Older impressions under its position are those of an arm that it replaced.

    def __post_init__(self) -> None:
        """Models serve many experiments and arms are added together, so these are often equal."""
        force_setattr(self, "name", _interned(self.name))
        force_setattr(self, "added_at", _interned(self.added_at))

    @property
    def live(self) -> bool:
        return not (self.retired or self.disabled)


class Verdict(Struct, frozen=True, kw_only=True):
    winner: str
    reason: StopReason
    at: float
    promoted: bool = True  # False while `on_verdict: alert` waits for an operator.
    evidence: dict[str, Any] = {}
    named: bool | UnsetType = UNSET  # An operator named this winner too.

    @property
    def watched(self) -> bool:
        """Whether rivals keep a share of the traffic, so that the verdict can be reopened."""
        return self.named is UNSET and self.reason != "manual"


class Reopening(Struct, frozen=True, kw_only=True):
    at: float
    cause: str
    evidence_from: int  # Older impressions no longer compare the arms. 0 if all do.
    winner: str | None  # Of the verdict that was set aside.


class Exclusion(Struct, frozen=True, kw_only=True):
    """Impressions from `start` up to `end`, in epoch seconds, and their clicks."""

    start: int
    end: int


class Experiment(Struct, frozen=True, kw_only=True):
    name: str
    options: Options
    arms: tuple[Arm, ...]  # An arm's counts are stored under its position, so it never moves.
    created_at: float
    number: int = 0  # Given by the control log, from 1.
    revision: int = 0  # Likewise.
    changed_at: float = 0  # When the control log took this revision.
    paused_shares: dict[str, float] | None = None
    pinned: str | None = None
    verdict: Verdict | None = None
    resumed_at: float | None = None  # A verdict was set aside: the next one needs newer data.
    reopened: Reopening | None = None
    archived: bool = False
    exclusions: tuple[Exclusion, ...] = ()
    replays: dict[str, float] = {}  # When each replayed file's rows are stamped, by its digest.
    template: str | None = None  # The one that created it.
    idle: bool = False  # It was archived for having no traffic, and a select brings it back.
    deleted: bool = False  # A tombstone, which tells those who hold a copy to drop it.

    @property
    def version(self) -> tuple[float, int]:
        """Orders the revisions of a name, which start again if it is deleted and reused."""
        return self.created_at, self.revision

    @property
    def cuts(self) -> list[int]:
        """Times that no period may span, so that each counts wholly or not at all."""
        edges = {edge for span in self.exclusions for edge in (span.start, span.end)}
        return sorted((edges | {self.evidence_from}) - {0})

    @property
    def evidence_from(self) -> int:
        return self.reopened.evidence_from if self.reopened else 0

    @property
    def watched_winner(self) -> str | None:
        return self.verdict.winner if self.verdict and self.verdict.watched else None

    def row_of(self, name: str | int | None) -> int:
        """A live or retired arm's position, or -1."""
        if name is None:
            return -1
        return next((row for row, arm in enumerate(self.arms) if arm.name == str(name)), -1)
