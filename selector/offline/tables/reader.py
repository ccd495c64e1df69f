"""The one reader of tables and logs. It reads a file right, or says which line stops it."""

import contextlib
import csv
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from pyarrow import ArrowException
from python_calamine import CalamineError

from selector.bandit.arrays import Flags, Floats, Ints
from selector.errors import AdpickError
from selector.limits import MAX_ARMS
from selector.offline.tables import rows, sheets
from selector.offline.tables.cells import COUNT, DAY, MONEY, NAME, Cell, currency, is_blank, text
from selector.offline.tables.columns import Column as Column
from selector.offline.tables.columns import Header, Labels
from selector.offline.tables.columns import ReadOptions as ReadOptions

_TOTALS = "totals of other rows, which --keep-totals would count"


def read_table(path: Path, columns: Sequence[Column], reading: ReadOptions | None = None) -> Table:
    return next(read_log(path, columns, reading or ReadOptions(), whole=True))


def read_log(
    path: Path, columns: Sequence[Column], reading: ReadOptions, whole: bool = False
) -> Iterator[Table]:
    """A table for each batch of rows, so that memory does not grow with the file."""
    header, table = Header(path, columns, reading), None
    try:
        for lines, (first, *cells) in sheets.batches(path, header, whole):
            batch = Table(header, lines, dict(zip(header.columns, cells, strict=True)), table)
            batch.keep_data(first)
            if len(batch.lines):
                batch.values = batch.parse(header.columns)
                for note in itertools.islice(batch.lookalikes(), 0 if table else 5):
                    reading.tell(note)
                yield (table := batch)
    except UnicodeDecodeError as error:
        read = error.object[: error.end].splitlines()
        raise AdpickError(
            f"{path}, line {len(read)}: {repr(read[-1][-40:])[1:]} is not {error.encoding} text. "
            "Save the file as CSV UTF-8 or .xlsx, or name its encoding: --encoding windows-1252"
        ) from None
    except (ArrowException, CalamineError, csv.Error, LookupError, OSError, ValueError) as error:
        raise AdpickError(f"cannot read {path} in the format of its extension: {error}") from None
    if table is None:
        raise AdpickError(f"{path} has a header but no rows of data")


class Table:
    """Rows and their values by column. The first column that was asked for names the rows."""

    def __init__(
        self, header: Header, lines: Ints, cells: dict[str, Labels[Cell]], earlier: Table | None
    ) -> None:
        self.header, self.lines, self.cells, self.tell = header, lines, cells, header.reading.tell
        self.values: dict[str, Floats] = {}
        self._ways: dict[str, list[str]] = earlier._ways if earlier else {}  # That fit so far.
        self.currencies: dict[str, str] = earlier.currencies if earlier else {}

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]

    def labels(self, name: str, rows: Flags | None = None) -> Labels[str]:
        cells = self.cells[name] if rows is None else self.cells[name].only(rows)
        at: dict[str, int] = {}
        merged = [at.setdefault(text(cell), len(at)) for cell in cells.names]
        return Labels(list(at), np.array(merged, np.int64)[cells.codes])

    def refuse(self, rows: Flags, problem: str) -> None:
        """Stops at the first of these rows, if there is one."""
        if rows.any():
            raise AdpickError(f"{self.header.path}, line {self.lines[rows.argmax()]}: {problem}")

    def _refuse_cell(self, name: str, at: int, fix: str) -> None:
        shown = repr(written[:60]) if (written := text(self.cells[name].names[at])) else "empty"
        self.refuse(self.cells[name].codes == at, f"{self.header.headings[name]} is {shown}. {fix}")

    def _leave_out(self, rows: Flags, told: dict[str, Flags]) -> None:
        for why, lines in ((why, self.lines[some]) for why, some in told.items() if some.any()):
            more = f" and {len(lines) - 5:,} more" * (len(lines) > 5)
            self.tell(f"Left out line {', '.join(map(str, lines[:5]))}{more}: {why}.")
        self.lines = self.lines[~rows]
        self.cells = {name: cells.only(~rows) for name, cells in self.cells.items()}

    def keep_data(self, first: Labels[Cell]) -> None:
        """Leaves out empty rows, headers, notices and totals. `first` is the file's column A."""
        header, cells, key = self.header, self.cells, next(iter(self.cells))
        filled = np.array([~column.where(is_blank) for column in cells.values()])
        again = np.ones(len(self.lines), np.bool_)  # The header.
        for name in list(cells)[:2]:
            again[again] = self.labels(name, again).where(header.headings[name].__eq__)
        data = filled.any(axis=0) & ~again
        notice = (filled.sum(axis=0) <= (len(cells) > 2)) & ~again
        notice[notice] = ~first.only(notice).where(is_blank)
        judged = data & ~notice & (not header.reading.keep_totals)
        declared = rows.declared(first, judged) | rows.declared(cells[key], judged)
        self._leave_out(~data | notice | declared, {"no figures": notice, _TOTALS: declared})
        summed = {name: replace(c, if_blank=np.nan) for name, c in header.columns.items() if c.adds}
        if summed and len(self.lines) and not header.reading.keep_totals:
            figures = np.column_stack([*self.parse(summed).values()])
            days = self.labels("date").codes if "date" in self else self.lines * 0
            totals = rows.adding_up(self.labels(key), figures, days)
            self._leave_out(totals, {_TOTALS: totals})

    def parse(self, columns: dict[str, Column]) -> dict[str, Floats]:
        readings = {name: self._readings(name, column) for name, column in columns.items()}
        proven = {way for ways in readings.values() if len(ways) == 1 for way in ways}
        grouped = {",": (COUNT, *MONEY), ";": ()}.get(self.header.separator, (COUNT,))
        cells = (self.cells[name].names for name, c in columns.items() if c.kind in grouped)
        if not proven & {"comma", "point"} and "," in "".join(map(str, itertools.chain(*cells))):
            proven.add("point")  # "12,000" as a count or between commas, with no decimal comma.
        return {name: self._settle(name, ways, proven) for name, ways in readings.items()}

    def _readings(self, name: str, column: Column) -> dict[str, Floats]:
        """The values of the distinct cells, under each way of writing that fits them all."""
        cells, kind = self.cells[name].names, column.kind
        said = getattr(self.header.reading, kind.option, None)
        ways = [said] if said else self._ways.get(name, kind.readers)
        attempts = {way: _read(column, cells, way) for way in ways}
        fitting = {way: np.array(v) for way, v in attempts.items() if len(v) == len(cells)}
        if not fitting:
            at = max(map(len, attempts.values()))
            for way in (way for way in kind.readers if _read(column, [cells[at]], way)):
                self._refuse_cell(name, at, f"That needs --{kind.option} {way}, unlike the rest")
            self._refuse_cell(name, at, f"It should be {kind.expected}")
        for at, sign in enumerate(map(currency, cells) if kind in MONEY else ()):
            if sign and sign != (first := self.currencies.setdefault(name, sign)):
                self._refuse_cell(name, at, f"Rows above are in {first}: use one currency")
        self._ways[name] = list(fitting)
        return fitting

    def _settle(self, name: str, ways: dict[str, Floats], proven: set[str]) -> Floats:
        """Of two readings that differ, takes the one that the other columns prove, or else asks."""
        first, *others = ([ways[way] for way in proven & set(ways)]) or ways.values()
        kind = self.header.columns[name].kind
        shown = (lambda day: date.fromordinal(int(day))) if kind is DAY else "{:g}".format
        for at in np.flatnonzero(np.nan_to_num(first - others[0])) if others else ():
            fix = " or ".join(f"--{kind.option} {way} ({shown(v[at])})" for way, v in ways.items())
            self._refuse_cell(name, int(at), f"That can be read two ways: pass {fix}")
        return first[self.cells[name].codes]

    def lookalikes(self) -> Iterator[str]:
        """A note on each name that differs from another only in case, spacing or a full stop."""
        firsts: dict[str, str] = {}
        for label in self.labels(next(iter(self.cells))).names[:MAX_ARMS]:
            key = "".join(unicodedata.normalize("NFKC", label).split()).casefold().rstrip(".")
            if (first := firsts.setdefault(key, label)) != label:
                yield f"{first!r} and {label!r} are counted apart. If one, spell them alike."


def _read(column: Column, cells: list[Cell], way: str) -> list[float]:
    """The values of the cells, up to the first that cannot be read this way."""
    read, values = column.kind.readers[way], []
    with contextlib.suppress(ValueError):
        for cell in cells:
            blank = is_blank(cell) and (column.kind is not NAME or not text(cell))
            if (value := column.if_blank if blank else read(cell)) is None:
                break
            values.append(value)
    return values
