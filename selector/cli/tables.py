"""What the commands that read and print tables share."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

file_type = click.Path(exists=True, dir_okay=False, path_type=Path)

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
    "sheet": click.option("--sheet", help="The workbook's sheet, where several hold a table."),
}


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that say how a file is written, and passes the command one `reading`."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        from selector.offline.tables import Reading

        said = {name: values.pop(name) for name in (*_READING, "dates") if name in values}
        command(reading=Reading(**said), **values)

    for option in reversed(_READING.values()):
        option(run)
    return run


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(note, err=True)
