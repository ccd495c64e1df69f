"""Tells a table's rows of data from the empty rows, repeated headers and totals among them."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from selector.errors import AdpickError
from selector.offline.tables import cells
from selector.offline.tables.cells import BLANKS
from selector.offline.tables.sheets import Row, Sheet

_TOTAL = re.compile(r"((grand )?totals?|totale|totaal|sum|summe|gesamt)( ?:.*)?", re.I)
_CHUNK_ROWS = 256  # Few enough that the rows die young, and the garbage collector stays idle.
_MOST_TOTALS_ROWS = 20


def data_rows(path: Path, sheet: Sheet) -> Iterator[tuple[int, Row]]:
    """Rows as wide as the header, less empty ones, code fences and repeats of the header."""
    header = sheet.header
    width = len(header)
    named = max(at for at, cell in enumerate(header) if cells.text(cell)) + 1
    unusual = BLANKS | {header[0]}
    for line, row in sheet.rows:
        if len(row) != width or row[0] in unusual:
            if row == header or _first_filled(row) in ("", "```"):
                continue
            if len(row) > width and _first_filled(row[named:]):
                raise AdpickError(
                    f"{path}, line {line}: {len(row)} values under {named} headings, ending in "
                    f"{row[-3:]}. Put quotes around any value that holds a {sheet.separator!r}"
                )
            row = [*row, *[""] * (width - len(row))]
        yield line, row


def _first_filled(row: Row) -> str:
    return next((text for text in map(cells.text, row) if text not in BLANKS), "")


def without_totals(
    rows: Iterator[tuple[int, Row]], tell: Callable[[str], object]
) -> Iterator[list[tuple[int, Row]]]:
    """The rows in chunks, less those at the very end that call themselves totals."""
    tail: list[tuple[int, Row]] = []
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        tail += chunk
        yield tail[:-_MOST_TOTALS_ROWS]
        tail = tail[-_MOST_TOTALS_ROWS:]
    while tail and _TOTAL.fullmatch(label := _first_filled(tail[-1][1])):
        if any(_first_filled(row) == label for _, row in tail[:-1]):
            break  # Something is named so.
        tell(f"Skipped line {tail.pop()[0]}, {label!r}, as a totals row.")
    yield tail
