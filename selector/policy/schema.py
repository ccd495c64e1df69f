"""The policy document: all that is needed to choose an arm. docs/policy.md specifies it."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from selector.bandit.arrays import Floats
from selector.bandit.contextual.features import Feature
from selector.errors import AdpickError, ErrorReply
from selector.limits import MAX_BATCH
from selector.policy.messages import ArmNames


class Matrix(Struct, frozen=True):
    """Little-endian doubles, last index fastest: base64 in JSON, and never parsed one by one."""

    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, values: Floats) -> Matrix:
        return cls(values.shape, values.astype("<f8", copy=False).tobytes())

    def array(self) -> Floats:
        return np.frombuffer(self.data, "<f8").reshape(self.shape)


class PolicyArm(Struct, frozen=True):
    name: str
    payload: Any
    measuring: bool
    cap: float
    paused_share: float | None
    coefficients: dict[str, float] | None


class PolicyDocument(Struct, frozen=True, kw_only=True):
    """What a client needs to choose locally."""

    version: Literal[1] = 1
    experiment: str
    created_at: float = 0.0  # With `revision`, it tells which of two documents is the newer.
    revision: int
    archived: bool
    refresh_at: float | None  # When a ramp next moves, and the document must be built again.
    arms: list[PolicyArm]  # The live ones.
    shares: dict[str, float] | None = None  # Of a request with no eligible list or context.
    pinned: str | None
    control: str | None
    holdout: float
    preferred: list[str]  # The first of these that is eligible gets the request,
    watch: float = 0.0  # but for this share, which the other eligible arms keep.
    sticky: bool
    floor: float | None
    epsilon: float
    rates: Matrix  # [arms, replicates]
    features: tuple[Feature, ...]
    models: Matrix | None  # [members, arms, 1 + encoded features]

    @property
    def recency(self) -> tuple[float, int]:
        """A name that was deleted and used again counts its revisions afresh."""
        return self.created_at, self.revision


class PolicyQuery(Struct, omit_defaults=True):
    """The ETag of the document that a client holds for each experiment, or "" if it has none.

    `arms` lists eligible arms by experiment, as a select would, for a template to create.
    """

    etags: Annotated[dict[str, str], Meta(max_length=MAX_BATCH)]
    arms: dict[str, ArmNames] = {}


class TaggedDocument(Struct):
    etag: str  # Empty while a template's change is not yet stored.
    document: PolicyDocument


class Refusal(Struct):
    status: int
    code: str
    message: str

    @classmethod
    def of(cls, error: AdpickError) -> Refusal:
        return cls(error.status, error.code, ErrorReply.of(error).error.message)

    def error(self) -> AdpickError:
        error = AdpickError(self.message, self.code)
        error.status = self.status
        return error


class PolicyUpdates(Struct, omit_defaults=True):
    changed: list[TaggedDocument]
    unknown: list[str]
    refused: dict[
        str, Refusal
    ] = {}  # Names, or their new arms, that a quota or the token rules out.
    templated: list[str] = []  # Names that match a template, and so gain the arms they lack.
