"""What a check found."""

from collections.abc import AsyncIterator, Iterable
from typing import Literal

from msgspec import Struct

from selector.errors import AdpickError


class Finding(Struct, frozen=True):
    """`fail`: adpick cannot work, or will lose data. `warn`: one fault could make it so."""

    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


def or_ok(problems: Iterable[Finding], check: str, detail: str) -> list[Finding]:
    return list(problems) or [Finding(check, "ok", detail)]


async def guarded(check: str, fix: str, findings: AsyncIterator[Finding]) -> list[Finding]:
    """What was found, ending in a failure if the check could not finish."""
    found = []
    try:
        async for finding in findings:
            found.append(finding)
    except AdpickError as error:
        found.append(Finding(check, "fail", str(error), fix))
    except Exception as error:  # Whatever listens at the address may answer anything.
        detail = f"its answer makes no sense ({type(error).__name__}: {str(error)[:200]!r})"
        found.append(Finding(check, "fail", detail, fix))
    return found


def passed(findings: Iterable[Finding], *checks: str) -> bool:
    return not any(found.status == "fail" and found.check in checks for found in findings)
