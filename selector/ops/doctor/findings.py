"""What a check found."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """`fail`: adpick cannot work, or will lose data. `warn`: one fault could make it so."""

    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


def or_ok(problems: Iterable[Finding], check: str, detail: str) -> list[Finding]:
    return list(problems) or [Finding(check, "ok", detail)]
