"""Results in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_console = Console(markup=False, highlight=False)
if not _console.is_terminal:
    _console.width = 140
_MET = {True: Text("met", "green"), False: Text("MISSED", "bold red"), None: ""}


def print_figures(name, outcome):
    table = Table(
        f"{name} ({outcome['took_s']} s)",
        Column("median", justify="right"),
        "unit",
        "spread",
        "target",
        "",
        box=box.SIMPLE_HEAD,
    )
    for figure in outcome["figures"]:
        table.add_row(
            figure["name"],
            _number(figure["median"]),
            figure["unit"],
            _spread(figure["samples"]),
            _target(figure),
            _MET[figure["met"]],
        )
    _console.print(table)
    if outcome["error"]:
        _console.print(f"{name} FAILED: {outcome['error']}", style="bold red")


def print_summary(results):
    outcomes = results["benchmarks"]
    met = [figure["met"] for outcome in outcomes.values() for figure in outcome["figures"]]
    _console.print(", ".join(f"{key}: {value}" for key, value in results["machine"].items()))
    _console.print(f"Targets met: {met.count(True)}. Missed: {met.count(False)}.")
    for name, outcome in outcomes.items():
        for figure in outcome["figures"]:
            if figure["met"] is False:
                found = f"{_number(figure['median'])} {figure['unit']}, for {_target(figure)}"
                _console.print(f"  {name}: {figure['name']}: {found}")
        if outcome["error"]:
            _console.print(f"  {name} FAILED", style="bold red")
    if results["quick"]:
        _console.print("With --quick the sizes are too small for the figures to mean anything.")


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(samples):
    if len(samples) == 1:
        return ""
    return f"{_number(min(samples))}–{_number(max(samples))} in {len(samples)}"


def _target(figure):
    bounds = {"≥": figure["at_least"], "≤": figure["at_most"]}
    return "".join(f"{sign} {bound:,g}" for sign, bound in bounds.items() if bound is not None)
