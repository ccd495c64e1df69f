"""An experiment's declared features, and a request's context as small integers."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct


class Feature(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str


def width(features: Sequence[Feature]) -> int:
    """How many integers `encode` gives, not counting the intercept."""
    return len(features)


def encode(features: Sequence[Feature], context: Mapping[str, Any] | None) -> bytes:
    """The context as `width` signed bytes. Never raises: what it cannot read is missing."""
    raise NotImplementedError
