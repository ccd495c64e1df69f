"""An experiment's declared features, and a request's context as small integers.

A category is a column that holds 0 or 1. A number is one column, from -STEPS at its `min` to STEPS
at its `max`. Zeros stand for what is missing: no category, or the middle of the range.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta, Struct

from selector.bandit.counts.bootstrap import moment_count
from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_CONTEXT_COLUMNS, MAX_NAME_LENGTH, MAX_STATE_BYTES

STEPS = 120  # Fits a signed byte, and ranges such as 0-24 or 0-10 fall on whole steps.

Label = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Categories = Annotated[tuple[Label | int | bool, ...], Meta(max_length=MAX_CONTEXT_COLUMNS)]

_STEP_BYTES = [step.to_bytes(signed=True) for step in range(-STEPS, STEPS + 1)]


class Feature(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, dict=True
):
    """One key of a request's `context`: either one of `categories`, or a number in a range."""

    name: Label
    categories: Categories = ()
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        if self.categories:
            self._check_categories()
        elif self.min is None or self.max is None:
            raise ValueError(f"feature {self.name!r} needs `categories`, or both `min` and `max`")
        elif not 1e-100 < self.max - self.min < math.inf:
            raise ValueError(f"feature {self.name!r} needs a finite `min` below its `max`")

    def _check_categories(self) -> None:
        if self.min is not None or self.max is not None:
            raise ValueError(f"feature {self.name!r} has `categories`, so it takes no range")
        seen: set[str | int] = set()
        for label in self.labels:
            if not seen.isdisjoint(_spellings(label)):
                raise ValueError(f"feature {self.name!r} lists the category {label!r} twice")
            seen.update(_spellings(label))

    @property
    def labels(self) -> list[str]:
        """The categories as text: 7 and "7" are one category, and so are true and "true"."""
        return [str(c).lower() if isinstance(c, bool) else str(c) for c in self.categories]

    @property
    def width(self) -> int:
        return len(self.categories) or 1

    @cached_property
    def encode(self) -> Callable[[Any], bytes]:
        """Turns any JSON value into this feature's columns."""
        if self.min is None or self.max is None:
            return _category_encoder(self.labels)
        return _number_encoder(self.min, self.max)


def width(features: Sequence[Feature]) -> int:
    """How many integers `encode` gives, not counting the intercept."""
    return sum(feature.width for feature in features)


def encode(features: Sequence[Feature], context: Mapping[str, Any] | None) -> bytes:
    """The context as `width` signed bytes. Never raises: what it cannot read is missing."""
    value_of = (context or {}).get
    encoded = b""
    for feature in features:
        encoded += feature.encode(value_of(feature.name))
    return encoded


def check_features(features: Sequence[Feature], arms: int, replicates: int) -> None:
    """Refuses what no single feature can see: a repeated name, or more state than is allowed."""
    for name, count in Counter(feature.name for feature in features).items():
        if count > 1:
            raise AdpickError(f"feature {name!r} is declared {count} times")
    columns = width(features)
    if columns > MAX_CONTEXT_COLUMNS:
        raise TooLarge(
            f"the features have {columns} columns (one for each category and each number); "
            f"the limit is {MAX_CONTEXT_COLUMNS}"
        )
    state_bytes = 8 * arms * (1 + replicates) * sum(moment_count(columns))
    if state_bytes > MAX_STATE_BYTES:
        raise TooLarge(
            f"{arms} arms with {columns} feature columns and {replicates} replicates need "
            f"{state_bytes:,} bytes of sums; the limit is {MAX_STATE_BYTES:,}. "
            "Use fewer categories, arms or replicates"
        )


def _spellings(label: str) -> list[str | int]:
    if label in ("true", "false"):
        return [label, label == "true"]
    return [label, int(label)] if re.fullmatch("0|-?[1-9][0-9]*", label) else [label]


def _category_encoder(labels: Sequence[str]) -> Callable[[Any], bytes]:
    missing = bytes(len(labels))
    columns_of = {
        spelling: bytes(label == other for other in labels)
        for label in labels
        for spelling in _spellings(label)
    }.get

    def encode_category(value: Any) -> bytes:
        try:
            return columns_of(value, missing)
        except TypeError:
            return missing

    return encode_category


def _number_encoder(low: float, high: float) -> Callable[[Any], bytes]:
    last = 2 * STEPS
    steps_per_unit = last / (high - low)

    def encode_number(value: Any) -> bytes:
        try:
            step = (float(value) - low) * steps_per_unit
            return _STEP_BYTES[0 if step < 0 else last if step > last else round(step)]
        except TypeError, ValueError, OverflowError:
            return b"\0"

    return encode_number
