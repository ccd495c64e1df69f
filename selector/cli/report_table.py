"""Reports and lists, as they come over HTTP, drawn for a terminal. Names are text, never markup."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from selector.cli.output import change

Json = Mapping[str, Any]

_COLOURS = {"measuring": "yellow", "running": "cyan", "paused": "magenta", "stopped": "green"}
_COLOURS |= {"passed": "green", "breached": "red"}
_REASONS = {
    "pbest": "it is very probably the best",
    "no_difference": "no arm is better enough to matter",
    "manual": "chosen by an operator",
}


def report_table(report: Json) -> Group:
    title = Text.assemble(
        (report["name"], "bold"), "  ", _state(report), (f"  revision {report['revision']}", "dim")
    )
    tables = [table for table in (_outcomes(report), _guardrails(report)) if table.row_count]
    spaced = [part for table in tables for part in (table, "")]
    return Group(title, _arms(report), *[""] * bool(tables), *spaced, *map(Text, _notes(report)))


def overview_table(page: Json) -> Group:
    table = _table(
        ["experiment", "state", "needs", "leader"], ["pbest", "arms", "impressions", "clicks"]
    )
    for row in page["experiments"]:
        leader = row["winner"] or row["leader"]
        table.add_row(
            Text(row["name"]),
            _state(row),
            Text(", ".join(row["attention"]), "red"),
            Text(leader or ""),
            f"{row['pbest']:.1%}" if leader and row["pbest"] is not None else "",
            *(
                "" if row[field] is None else f"{row[field]:,}"
                for field in ("arm_count", "impressions", "clicks")
            ),
        )
    return Group(*[table] * bool(table.row_count), *map(Text, _page_notes(page)))


def days_table(days: Sequence[Json]) -> Table:
    names = list(days[0]["outcomes"])
    headers = [header for name in names for header in (name, f"{name} rate")]
    table = _table(["day (UTC)", "arm"], ["impressions", "clicks", "CTR", *headers])
    for row in days:
        outcomes = [row["outcomes"][name] for name in names]
        table.add_row(
            row["day"],
            Text(row["arm"]),
            f"{row['impressions']:,}",
            f"{row['clicks']:,}",
            f"{row['ctr']:.3%}",
            *(cell for each in outcomes for cell in (_amount(each["total"]), _mean(each["rate"]))),
        )
    return table


def timestamp(epoch_s: float) -> str:
    return f"{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _table(words: Sequence[str], figures: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in words:
        table.add_column(header, overflow="fold")
    for header in figures:
        table.add_column(Text(header), justify="right", no_wrap=True)
    return table


def _arms(report: Json) -> Table:
    reward = report["options"]["reward"]
    rate = "{:.3%}".format if reward == "click" else _mean
    headers = ["impressions", "clicks", "CTR" if reward == "click" else f"mean {reward}"]
    table = _table(["arm"], [*headers, "95% interval", "pbest", "traffic"])
    for arm in report["arms"]:
        mean = arm["ctr"] if reward == "click" else (arm["value"] or 0) / max(arm["impressions"], 1)
        shown = arm["impressions"] > 0
        table.add_row(
            Text.assemble(arm["name"], *((f" ({mark})", "dim") for mark in _marks(report, arm))),
            f"{arm['impressions']:,}",
            f"{arm['clicks']:,}",
            rate(mean) if shown else "",
            "–".join(map(rate, arm["interval"])) if shown else "",
            f"{arm['pbest']:.1%}",
            f"{arm['probability']:.1%}",
            style="green" if arm["name"] == report["winner"] else None,
        )
    return table


def _outcomes(report: Json) -> Table:
    table = _table(
        ["outcome", "arm"], ["events", "total", "per impression", "95% interval", "to come"]
    )
    for name in report["arms"][0]["outcomes"]:
        for arm in filter(itemgetter("impressions"), report["arms"]):
            outcome = arm["outcomes"][name]
            table.add_row(
                Text(name),
                Text(arm["name"]),
                f"{outcome['events']:,}",
                _amount(outcome["total"]),
                _mean(outcome["rate"]),
                "–".join(map(_mean, outcome["interval"])),
                f"{outcome['to_come']:.0%}",
            )
    return table


def _guardrails(report: Json) -> Table:
    table = _table(["guardrail", "arm", "state"], ["over the control", "interval"])
    for arm in report["arms"]:
        for check in arm["guardrails"]:
            bounds = {"at least": check["min_lift"], "at most": check["max_lift"]}
            words = [f"{side} {change(lift)}" for side, lift in bounds.items() if lift is not None]
            table.add_row(
                Text(f"{check['outcome']} {', '.join(words)}"),
                Text(arm["name"]),
                Text(check["state"], _COLOURS.get(check["state"], "")),
                change(check["lift"]) if arm["impressions"] else "",
                " to ".join(map(change, check["interval"])) if arm["impressions"] else "",
            )
    return table


def _amount(total: float) -> str:
    return f"{total:,.2f}".removesuffix(".00")


def _mean(rate: float) -> str:
    return f"{rate:,.0f}" if abs(rate) >= 1000 else f"{rate:.4g}"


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


def _page_notes(page: Json) -> Iterator[str]:
    if not page["total"]:
        yield f"None of the {page['counts']['experiments']:,} experiments matches."
    if page["next"]:
        shown = len(page["experiments"])
        yield f"The first {shown:,} of {page['total']:,}. Use --search, --state or --limit."
    if kinds := page["counts"]["kinds"]:
        yield f"Needing attention: {', '.join(f'{kind} {n:,}' for kind, n in kinds.items())}."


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
    if report["gained_interval"] and report["impressions"]:
        gained = report["clicks_gained"], report["value_gained"], *report["gained_interval"]
        reward = report["options"]["reward"]
        unit, digits = ("clicks", 0) if reward == "click" else (reward, 2)
        gain, low, high = (f"{each:+z,.{digits}f}" for each in gained if each is not None)
        yield f"Gained over an even split: {gain} {unit} ({low} to {high})."
    if (reopened := report["reopened"]) and not report["verdict"]:
        yield f"Reopened at {timestamp(reopened['at'])}. {reopened['cause']}"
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
