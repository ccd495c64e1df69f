"""What the commands that read and print tables share."""

import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from selector.cli.output import escape_unprintable
from selector.offline.printable import printable


class _Table(click.Path):
    """A pipe is copied to a file first, as the reader goes back to the header."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        if path.is_file() or ctx is None:
            return path
        copy = Path(ctx.with_resource(tempfile.TemporaryDirectory()), path.name)
        with path.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy


file_type = _Table(exists=True, dir_okay=False)

_READING = {
    "decimal": click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The file's decimal mark, where its numbers do not show it.",
    ),
    "encoding": click.option(
        "--encoding",
        default="utf-8",
        help="Of a text file, such as windows-1252.  [default: utf-8]",
    ),
    "keep_totals": click.option(
        "--keep-totals", is_flag=True, help="Count rows that look like totals as data."
    ),
    "sheet": click.option("--sheet", help="The workbook's sheet, where several hold a table."),
}


class Between(click.FloatRange):
    """A range that NaN is not in."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("it is not a number", param, ctx) if math.isnan(number) else number


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that say how a file is written, and passes the command one `reading`."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        from selector.offline.tables.reader import ReadOptions

        said = {name: values.pop(name) for name in (*_READING, "dates") if name in values}
        named = {name: values.pop(name) for name in list(values) if name.endswith("_column")}
        headings = {
            name.removesuffix("_column"): named[name] for name in named if named[name] is not None
        }
        command(reading=ReadOptions(**said, headings=headings, tell=_tell), **values)

    for option in reversed(_READING.values()):
        option(run)
    return run


def column_options[Command: Callable[..., None]](**holds: str) -> Callable[[Command], Command]:
    """Adds a `--NAME-column` for each, which `with_read_options` passes on."""

    def add(command: Command) -> Command:
        for name, what in reversed(holds.items()):
            flag = f"--{name.replace('_', '-')}-column"
            click.option(flag, metavar="HEADING", help=what)(command)
        return command

    return add


def _tell(note: str) -> None:
    click.echo(printable(note), err=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _tell(note)


def print_table(rows: Iterable[dict[str, str]]) -> None:
    """Prints rows of cells by heading: a name, then figures. No cell is read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        for heading in list(row)[len(table.columns) :]:
            table.add_column(
                Text(heading), justify="right" if table.columns else "left", overflow="fold"
            )
        table.add_row(*(Text(printable(cell)) for cell in row.values()))
    escape_unprintable()
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table, "")


def percent(rate: float) -> str:
    return f"{rate:.{2 if rate >= 0.01 else 3}%}"
