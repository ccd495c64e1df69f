"""The policy document: all that is needed to choose an arm. docs/policy.md specifies it."""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from selector.bandit.arrays import Floats
from selector.bandit.contextual.features import Feature
from selector.limits import MAX_BATCH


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


class PolicyQuery(Struct):
    """The ETag of the document that a client holds for each experiment, or "" if it has none."""

    etags: Annotated[dict[str, str], Meta(max_length=MAX_BATCH)]


class TaggedDocument(Struct):
    etag: str
    document: PolicyDocument


class PolicyUpdates(Struct):
    changed: list[TaggedDocument]
    unknown: list[str]
