"""What a sample of the input topics says about the field mapping and the join."""

from collections.abc import Iterator

from selector.ops.doctor.findings import Finding
from selector.ops.sample import Sample

HEALTHY_JOIN_RATE = 0.9  # Not 1: some clicks belong to impressions from before the sample.
_NAMES_SHOWN = 10  # So that a finding fits a screen.

_MAPPING_FIX = (
    "Say where the fields are with --impressions-map and --clicks-map, and leave other traffic "
    "out with --impressions-filter and --clicks-filter."
)


def check_sample(sample: Sample) -> Iterator[Finding]:
    if sample.parse_rate is None:
        fix = "Check the topics' names and the filters, or publish some events first."
        yield Finding("parse", "warn", f"no event in {sample.records:,} records", fix)
        return
    yield _parsing(sample, sample.parse_rate)
    yield _joining(sample)
    if sample.arms:
        # Quoting keeps a record's control codes from redis_errors the terminal.
        seen = [
            f"{name!r}: {_listed([*map(repr, arms)], ', ')}" for name, arms in sample.arms.items()
        ]
        yield Finding("arms", "ok", _listed(seen, "\n"))


def _parsing(sample: Sample, rate: float) -> Finding:
    detail = (
        f"{rate:.1%} parse: {sample.impressions:,} impressions, {sample.clicks:,} clicks, "
        f"{sum(sample.rejected.values()):,} rejected; {sample.ignored:,} other records ignored"
    )
    if not sample.rejected:
        return Finding("parse", "ok", detail)
    reasons = (f"{n:,} like: {sample.examples[reason]!r}" for reason, n in sample.rejected.items())
    return Finding("parse", "warn" if rate else "fail", "\n".join([detail, *reasons]), _MAPPING_FIX)


def _joining(sample: Sample) -> Finding:
    if sample.join_rate is None:
        fix = "Take a larger --sample, and check the clicks' topic and filter."
        return Finding("join", "warn", "no click is as recent as the sampled impressions", fix)
    detail = f"{sample.join_rate:.1%} of {sample.joinable_clicks:,} clicks find their impression"
    if sample.join_rate >= HEALTHY_JOIN_RATE:
        return Finding("join", "ok", detail)
    fix = "Check that both kinds of event give the same decision_id, or take a larger --sample."
    return Finding("join", "warn", detail, fix)


def _listed(names: list[str], separator: str) -> str:
    more = len(names) - _NAMES_SHOWN
    return separator.join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
