"""What a sample of the input topics says about the field mapping and the join."""

from collections.abc import Iterator

from selector.events.sample import Sample
from selector.ops.doctor.findings import Finding

HEALTHY_JOIN_RATE = 0.9  # Not 1: some clicks belong to impressions from before the sample.
_MOST_LOST = 0.5  # Of any kind of event. Past it the set-up is wrong, and not only some records.
_NAMES_SHOWN = 10  # So that a finding fits a screen.

_MAPPING_FIX = (
    "Say where the fields are with --impressions-map, --clicks-map and --outcomes-map, and leave "
    "other traffic out with the matching filters."
)
_ID_FIX = "Check that all kinds of event give the same decision_id, or take a larger --sample."


def check_sample(sample: Sample) -> Iterator[Finding]:
    if sample.parse_rate is None:
        fix = "Check the topics' names and the filters, or publish some events first."
        yield Finding("parse", "warn", f"no event in {sample.records:,} records", fix)
        return
    yield _parsing(sample, sample.parse_rate)
    if sample.unmatched:
        fix = "Correct these paths, or take them out of the mapping."
        detail = f"no sampled event has {_listed(sample.unmatched, '; ')}"
        yield Finding("mapping", "warn", detail, fix)
    yield _joining(sample)
    if sample.outcome_join_rate is not None:
        detail = f"{sample.outcome_join_rate:.1%} of recent outcomes find a sampled impression"
        advice = None if sample.outcome_join_rate else _ID_FIX
        yield Finding("outcomes", "warn" if advice else "ok", detail, advice)
    if sample.undefined:
        detail = f"not defined yet: {_listed([*map(repr, sample.undefined)], ', ')}"
        fix = "Create them before a worker starts, or their events become dead letters."
        yield Finding("experiments", "warn", detail, fix)
    if sample.arms:
        # Quoting keeps a record's control codes from reaching the terminal.
        seen = [
            f"{name!r}: {_listed([*map(repr, arms)], ', ')}" for name, arms in sample.arms.items()
        ]
        yield Finding("arms", "ok", _listed(seen, "\n"))


def _parsing(sample: Sample, rate: float) -> Finding:
    outcomes = f"{sample.outcomes:,} outcomes, " if sample.outcomes else ""
    detail = (
        f"{rate:.1%} parse: {sample.impressions:,} impressions, {sample.clicks:,} clicks, "
        f"{outcomes}{sum(sample.rejected.values()):,} rejected; "
        f"{sample.ignored:,} other records ignored"
    )
    if not (sample.rejected or sample.late):
        return Finding("parse", "ok", detail)
    reasons = [f"{n:,} like: {sample.examples[reason]!r}" for reason, n in sample.rejected.items()]
    reasons += [f"{n:,} {kind}s are late: check their ts" for kind, n in sample.late.items()]
    failed = max(sample.lost_share.values()) > _MOST_LOST
    text = "\n".join([detail, *reasons])
    return Finding("parse", "fail" if failed else "warn", text, _MAPPING_FIX)


def _joining(sample: Sample) -> Finding:
    if sample.join_rate is None:
        fix = "Take a larger --sample, and check the clicks' topic and filter."
        return Finding("join", "warn", "no click is as recent as the sampled impressions", fix)
    detail = f"{sample.join_rate:.1%} of {sample.joinable_clicks:,} clicks find their impression"
    if sample.join_rate >= HEALTHY_JOIN_RATE:
        return Finding("join", "ok", detail)
    return Finding("join", "warn", detail, _ID_FIX)


def _listed(names: list[str], separator: str) -> str:
    more = len(names) - _NAMES_SHOWN
    return separator.join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
