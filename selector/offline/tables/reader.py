"""The one reader of tables that people make. It reads a file right, or says which line stops it."""

import itertools
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.errors import AdpickError
from selector.limits import MAX_ARMS
from selector.offline.tables import cells
from selector.offline.tables.cells import AMOUNT, BLANKS, COUNT, DAY, NAME, Cell, Kind
from selector.offline.tables.rows import data_rows, without_totals
from selector.offline.tables.sheets import Row, Sheet, open_sheet

_SUBTOTAL = re.compile(r"(.* )?(sub-?)?totals?|(sub-?)?totals?[: ].*", re.I)
_MONEY_UNIT = re.compile(r"\s*[(\[]([A-Z]{3}|[$€£¥])[)\]]")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    aliases: tuple[str, ...] = ()  # Other headings that it may have, the best first.
    optional: bool = False
    blank: bool = False  # Empty cells are allowed, and read as NaN.


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file where the file itself does not."""

    decimal: str | None = None
    dates: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    tell: Callable[[str], object] = lambda note: None  # Hears of rows skipped or merged.


@dataclass(frozen=True)
class Labels:
    names: list[str]  # In order of first appearance.
    codes: Ints  # Each row's position in `names`.

    def add_up(self, values: Floats) -> Floats:
        return np.bincount(self.codes, values, len(self.names)).astype(np.float64)

    def only(self, rows: Flags) -> Labels:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Labels([self.names[code] for code in kept], codes)


@dataclass(frozen=True)
class _Written:
    """A column as written. Each distinct cell is held, and later read, only once."""

    column: Column
    heading: str
    distinct: list[Cell]
    codes: Ints


@dataclass
class Table:
    path: Path
    lines: Ints
    written: dict[str, _Written]
    tell: Callable[[str], object]
    values: dict[str, Floats] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.written

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]

    def labels(self, name: str) -> Labels:
        written, positions = self.written[name], _positions()
        merged = np.array([positions[cells.text(cell)] for cell in written.distinct])
        return Labels(list(map(str, positions)), merged[written.codes])

    def refuse(self, rows: Flags, problem: str) -> None:
        """Stops at the first of these rows, if there is one."""
        if rows.any():
            raise AdpickError(f"{self.path}, line {self.lines[rows.argmax()]}: {problem}")


def read_table(path: Path, columns: Sequence[Column], reading: ReadOptions | None = None) -> Table:
    reading = reading or ReadOptions()

    def missing(header: Row) -> list[str]:
        return [c.name for c in columns if not c.optional and not _matches(c, header)]

    sheet = open_sheet(path, missing, reading.encoding, reading.sheet)
    table = _collect(path, sheet, columns, reading.tell)
    readings = {name: _readings(table, w, reading) for name, w in table.written.items()}
    proven = {way for ways in readings.values() if len(ways) == 1 for way in ways}
    if sheet.separator == "," and "comma" not in proven and _has_commas(table):
        proven.add("point")  # "12,000" between commas, with no sign of a decimal comma anywhere.
    for name, written in table.written.items():
        table.values[name] = _settle(table, written, readings[name], proven)[written.codes]
    _refuse_subtotals(table)
    for note in itertools.islice(_lookalikes(table), 5):
        table.tell(note)
    return table


def _key(heading: Cell) -> str:
    plain = unicodedata.normalize("NFKC", _MONEY_UNIT.sub("", cells.text(heading)))
    return re.sub(r"[\s_.\"'-]", "", plain).casefold()


def _matches(column: Column, header: Row) -> list[int]:
    keys = list(map(_key, header))
    for key in map(_key, (column.name, *column.aliases)):
        if key in keys:
            return [at for at, other in enumerate(keys) if other == key]
    return []


def _places(path: Path, header: Row, columns: Sequence[Column]) -> dict[Column, int]:
    found = {column: _matches(column, header) for column in columns}
    for column, places in found.items():
        if len(places) > 1:
            raise AdpickError(f"{path} has {len(places)} columns for {column.name!r}. Keep one")
    return {column: places[0] for column, places in found.items() if places}


def _positions() -> defaultdict[Cell, int]:
    return defaultdict(itertools.count().__next__)


def _collect(
    path: Path, sheet: Sheet, columns: Sequence[Column], tell: Callable[[str], object]
) -> Table:
    places = _places(path, sheet.header, columns)
    seen = {column: _positions() for column in places}
    codes = {column: array("q") for column in places}
    lines = array("q")
    for chunk in without_totals(data_rows(path, sheet), tell):
        lines.extend([line for line, _ in chunk])
        for column, at in places.items():
            positions = seen[column]
            codes[column].extend([positions[row[at]] for _, row in chunk])
    if not lines:
        raise AdpickError(f"{path} has a header but no rows of data")
    written = {
        c.name: _Written(c, cells.text(sheet.header[at]), list(seen[c]), np.asarray(codes[c]))
        for c, at in places.items()
    }
    return Table(path, np.asarray(lines), written, tell)


def _lookalikes(table: Table) -> Iterator[str]:
    """A note on each name that differs from an earlier one only in case, spacing or a full stop."""
    for name, written in table.written.items():
        if written.column.kind is NAME and len(written.distinct) <= MAX_ARMS:
            firsts: dict[str, str] = {}
            for label in table.labels(name).names:
                key = "".join(unicodedata.normalize("NFKC", label).split()).casefold().rstrip(".")
                if (first := firsts.setdefault(key, label)) != label:
                    yield f"{first!r} and {label!r} are counted apart. If one, spell them alike."


def _refuse_subtotals(table: Table) -> None:
    """Refuses a row named like a total whose figures are the sum of the rows next to it."""
    kinds = {name: written.column.kind for name, written in table.written.items()}
    figures = [np.nan_to_num(table[name]) for name in kinds if kinds[name] in (COUNT, AMOUNT)]
    for name in (name for name in kinds if kinds[name] is NAME and len(figures) > 1):
        labels = table.labels(name)
        suspect = np.array([_SUBTOTAL.fullmatch(label) is not None for label in labels.names])
        for row in np.flatnonzero((suspect & (np.bincount(labels.codes) == 1))[labels.codes]):
            if _is_sum_of_neighbours(np.stack(figures[:2], axis=1), int(row)):
                label = labels.names[labels.codes[row]]
                problem = f"{label!r} is a total of other rows. Delete it"
                table.refuse(table.lines == table.lines[row], problem)


def _is_sum_of_neighbours(figures: Floats, row: int) -> bool:
    sums = np.vstack([figures[:row][::-1].cumsum(axis=0), figures[row + 1 :].cumsum(axis=0)])
    return bool(figures[row].any() and np.isclose(sums, figures[row]).all(axis=1).any())


def _has_commas(table: Table) -> bool:
    numeric = (w for w in table.written.values() if w.column.kind.option == "decimal")
    return any("," in str(cell) for written in numeric for cell in written.distinct)


def _readings(table: Table, written: _Written, reading: ReadOptions) -> dict[str, Floats]:
    """The values of the distinct cells, under each way of writing that fits them all."""
    kind = written.column.kind
    chosen = getattr(reading, kind.option, None)
    attempts = {way: _read(written, way) for way in ([chosen] if chosen else kind.readers)}
    fitting = {way: np.array(v) for way, v in attempts.items() if len(v) == len(written.distinct)}
    if not fitting:
        at = max(map(len, attempts.values()))
        _refuse_cell(table, written, at, _fault(written, at))
    if kind is AMOUNT:
        _refuse_mixed_currencies(table, written)
    return fitting


def _read(written: _Written, way: str) -> list[float]:
    """The values of the distinct cells, up to the first that cannot be read this way."""
    column, values = written.column, []
    read = column.kind.readers[way]
    blanks = {""} if column.kind is NAME else BLANKS
    for cell in written.distinct:
        blank = (cells.text(cell) if column.kind is NAME else str(cell).strip()) in blanks
        if blank and not column.blank:
            break
        try:
            values.append(np.nan if blank else read(cell))
        except ValueError:
            break
    return values


def _fault(written: _Written, at: int) -> str:
    kind, alone = written.column.kind, replace(written, distinct=[written.distinct[at]])
    for way in kind.readers:
        if _read(alone, way):
            return f"That needs --{kind.option} {way}, unlike the rest. Write them all one way"
    return f"It should be {kind.expected}"


def _refuse_mixed_currencies(table: Table, written: _Written) -> None:
    signs = [cells.currency(cell) for cell in written.distinct]
    first = next(filter(None, signs), "")
    for at, sign in enumerate(signs):
        if sign not in ("", first):
            _refuse_cell(table, written, at, f"Rows above are in {first}: use one currency")


def _settle(table: Table, written: _Written, ways: dict[str, Floats], proven: set[str]) -> Floats:
    """Of two readings that differ, takes the one that the other columns prove, or else asks."""
    first, *others = ([ways[way] for way in proven & set(ways)]) or ways.values()
    for second in others:
        for at in np.flatnonzero(np.nan_to_num(first) != np.nan_to_num(second)):
            kind = written.column.kind
            choices = " or ".join(
                f"--{kind.option} {way} ({_shown(kind, values[at])})"
                for way, values in ways.items()
            )
            _refuse_cell(table, written, int(at), f"That can be read two ways: pass {choices}")
    return first


def _shown(kind: Kind, value: float) -> str:
    return str(date.fromordinal(int(value))) if kind is DAY else f"{value:g}"


def _refuse_cell(table: Table, written: _Written, at: int, fix: str) -> None:
    text = cells.text(written.distinct[at])
    shown = repr(text[:60]) if text else "empty"
    table.refuse(written.codes == at, f"{written.heading} is {shown}. {fix}")
