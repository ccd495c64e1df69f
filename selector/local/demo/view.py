"""What the demo shows in the terminal."""

import time
from collections.abc import Iterable

from rich.bar import Bar
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from selector.local.demo.ad_server import Report
from selector.local.demo.market import TRUE_CTR

_LINE_EVERY_S = 2  # A whole demo then fits one screen.


def show_progress(console: Console, reports: Iterable[Report]) -> None:
    """A live table on a terminal; elsewhere, a line now and then."""
    start = time.monotonic()
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            for report in reports:
                why = Text(report["why_not_stopped"] or "", "dim")
                heading = _heading(report, time.monotonic() - start)
                live.update(Group(Text(heading, "bold"), arms_table(report), why), refresh=True)
        return
    due_s = 0.0
    for report in reports:
        if (elapsed_s := time.monotonic() - start) >= due_s:
            due_s += _LINE_EVERY_S
            shares = ", ".join(f"{arm['name']} {arm['probability']:.0%}" for arm in report["arms"])
            console.print(f"{_heading(report, elapsed_s)}; traffic: {shares}", soft_wrap=True)


def _heading(report: Report, elapsed_s: float) -> str:
    counts = f"{report['impressions']:,} impressions, {report['clicks']:,} clicks"
    return f"{elapsed_s:2.0f} s  {report['state']}: {counts}"


def arms_table(report: Report) -> Table:
    table = Table("click model", box=None, pad_edge=False, header_style="dim")
    for header in ("true CTR", "CTR", "shown", "pbest", "traffic"):
        table.add_column(header, justify="right")
    for arm in report["arms"]:
        leads = arm["name"] == report["leader"]
        table.add_row(
            Text(arm["name"]),
            f"{TRUE_CTR.get(arm['name'], 0):.2%}",
            f"{arm['ctr']:.2%}",
            f"{arm['impressions']:>7,}",
            f"{arm['pbest']:6.1%}",
            f"{arm['probability']:.1%}",
            Bar(1, 0, arm["probability"], width=20, color="green" if leads else "blue"),
            style="bold" if leads else None,
        )
    return table


def conclusion(report: Report) -> str:
    """The verdict, and what it was worth. The simulation knows what an even split would earn."""
    even = round(report["impressions"] * sum(TRUE_CTR.values()) / len(TRUE_CTR))
    gained = report["clicks"] - even
    return (
        f"{_verdict(report)}\n"
        f"Clicks gained over an even split: {gained:+,} ({gained / max(even, 1):+.0%}).\n"
        f"{report['impressions']:,} impressions earned {report['clicks']:,} clicks; "
        f"an even split would expect {even:,}."
    )


def _verdict(report: Report) -> str:
    winner, best = report["winner"], max(TRUE_CTR, key=TRUE_CTR.__getitem__)
    if winner is None:
        return f"No verdict yet. {report['why_not_stopped'] or ''} Try a larger --seconds."
    truth = "It really is the best model." if winner == best else f"The best was in fact {best}."
    return f"Verdict: {winner} wins (stop reason: {report['stop_reason']}). {truth}"
