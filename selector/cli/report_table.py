"""A report, as it comes over HTTP, drawn for a terminal. Names are text, never markup."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from selector.cli.output import change

Json = Mapping[str, Any]

_COLOURS = {"measuring": "yellow", "running": "cyan", "paused": "magenta", "stopped": "green"}
_REASONS = {
    "pbest": "it is very probably the best",
    "no_difference": "no arm is better enough to matter",
    "manual": "chosen by an operator",
}


def report_table(report: Json) -> Group:
    title = Text.assemble(
        (report["name"], "bold"), "  ", _state(report), (f"  revision {report['revision']}", "dim")
    )
    return Group(title, _arms(report), *map(Text, _notes(report)))


def overview_table(reports: Sequence[Json]) -> Table:
    table = _table(["experiment", "state", "leader"], ["pbest", "arms", "impressions", "clicks"])
    for report in reports:
        leader = report["winner"] or (report["leader"] if report["impressions"] else None)
        pbest = {arm["name"]: f"{arm['pbest']:.1%}" for arm in report["arms"]}
        table.add_row(
            Text(report["name"]),
            _state(report),
            Text(leader or ""),
            pbest.get(leader, ""),
            str(sum(not arm["retired"] for arm in report["arms"])),
            f"{report['impressions']:,}",
            f"{report['clicks']:,}",
        )
    return table


def timestamp(epoch_s: float) -> str:
    return f"{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _table(words: Sequence[str], figures: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in words:
        table.add_column(header, overflow="fold")
    for header in figures:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _arms(report: Json) -> Table:
    by_value = report["options"]["reward"] == "value"
    rate = "{:.4g}" if by_value else "{:.3%}"
    headers = ["impressions", "clicks", "mean value" if by_value else "CTR", "95% interval"]
    table = _table(["arm"], [*headers, "pbest", "traffic"])
    for arm in report["arms"]:
        mean = (arm["value"] or 0) / max(arm["impressions"], 1) if by_value else arm["ctr"]
        shown = arm["impressions"] > 0
        table.add_row(
            Text.assemble(arm["name"], *((f" ({mark})", "dim") for mark in _marks(report, arm))),
            f"{arm['impressions']:,}",
            f"{arm['clicks']:,}",
            rate.format(mean) if shown else "",
            "–".join(map(rate.format, arm["interval"])) if shown else "",
            f"{arm['pbest']:.1%}",
            f"{arm['probability']:.1%}",
            style="green" if arm["name"] == report["winner"] else None,
        )
    return table


def _state(report: Json) -> Text:
    return Text(report["state"], _COLOURS.get(report["state"], "dim"))


def _marks(report: Json, arm: Json) -> list[str]:
    marks = {
        "winner": arm["name"] == report["winner"],
        "pinned": arm["name"] == report["pinned"],
        "control": arm["name"] == report["options"]["control"],
        "retired": arm["retired"],
        "disabled": arm["disabled"],
    }
    return [mark for mark, applies in marks.items() if applies]


def _notes(report: Json) -> Iterator[str]:
    if report["state"] == "stopped":
        yield f"The winner is {report['winner']}: {_REASONS[report['stop_reason']]}."
    if report["why_not_stopped"]:
        yield report["why_not_stopped"]
    if (lift := report["lift"]) and report["clicks"]:
        measured = _lift(lift["estimate"], lift["interval"], report["lift_established"])
        yield f"{lift['arm']} over {lift['over']}: {measured}"
    if (holdout := report["holdout"]) and holdout["lift"] is not None:
        measured = _lift(holdout["lift"], holdout["interval"], holdout["lift_established"])
        yield f"All traffic over the holdout: {measured}"
    for segment in report["segments"]:
        if segment["best"] is not None:
            where = f"{segment['feature']} = {segment['category']}"
            yield f"Best for {where}: {segment['best']} (pbest {segment['pbest']:.0%})"
    for span in report["exclusions"]:
        yield f"Excluded: {timestamp(span['start'])} to {timestamp(span['end'])}"
    yield from (f"Warning: {warning['message']}" for warning in report["warnings"])


def _lift(estimate: float, interval: Sequence[float], established: bool) -> str:
    standing = "established" if established else "not established"
    return f"{change(estimate)} ({' to '.join(map(change, interval))}), {standing}."
