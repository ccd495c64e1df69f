"""The columns that a command asks for, and where a file has them."""

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.errors import AdpickError
from selector.offline.tables.cells import FLAG, NAME, Cell, Kind, text

MONEY_UNIT = re.compile(r"\s*[(\[]([A-Z]{3}|[$€£¥])[)\]]")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    aliases: tuple[str, ...] = ()  # Other headings that it may have, the best first. * is any text.
    optional: bool = False
    if_blank: float | None = None  # What an empty cell is read as, if one is allowed.
    adds: bool = False  # A totals row has its sum.
    every: str = ""  # Each heading that matches this is a column, under that heading.

    def places(self, row: Sequence[Cell]) -> list[int]:
        if self.every:
            return [at for at, cell in enumerate(row) if re.fullmatch(self.every, text(cell), re.I)]
        keys = list(map(_key, row))
        for wanted in (_key(name).replace("[", "[[]") for name in (self.name, *self.aliases)):
            if found := [at for at, key in enumerate(keys) if fnmatch.fnmatchcase(key, wanted)]:
                return [at for at in found if row[at] == self.name and not self.aliases] or found
        return []


ARM = Column("arm", NAME, ("variant", "model", "creative", "item id", "action"))
CLICK = Column("click", FLAG, ("clicked", "clicks"))
CAMPAIGNS = ("campaign", "campaign name", "ad set name", "ad group", "ad", "ad name", "name")
CURRENCY = Column("currency", NAME, ("currency code", "*currency"), optional=True, if_blank=np.nan)


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file where the file itself does not."""

    decimal: str | None = None
    dates: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    keep_totals: bool = False
    headings: dict[str, str] = field(default_factory=dict)  # By column. An empty one is not used.
    tell: Callable[[str], object] = lambda note: None  # Hears of columns used and rows left out.


class Header:
    """Finds the columns in a file's header, and remembers their headings."""

    def __init__(self, path: Path, columns: Sequence[Column], reading: ReadOptions) -> None:
        self.path, self.reading, self.separator = path, reading, ""
        self.columns = {column.name: column for column in columns}
        self.headings: dict[str, str] = {}
        for name in self.columns.keys() & reading.headings:
            if heading := reading.headings[name]:
                named = replace(self.columns[name], aliases=(), optional=False, every="")
                self.columns[name] = replace(named, name=heading)
            elif self.columns[name].optional:
                del self.columns[name]

    def missing(self, row: Sequence[Cell]) -> int:
        return sum(not (column.optional or column.places(row)) for column in self.columns.values())

    def position(self, top: Sequence[Sequence[Cell]]) -> int:
        return min(range(len(top)), key=lambda at: (self.missing(top[at]), len(top[at]) == 1))

    def choose(self, row: Sequence[Cell]) -> list[int]:
        """The first column's position, then those of the columns that are there."""
        if not any(map(text, row)):
            raise AdpickError(f"{self.path} is empty")
        asked, self.columns, chosen = self.columns, {}, [0]
        for name, column in asked.items():
            places = column.places(row)
            if not (column.optional or places) or (len(places) > 1 and not column.every):
                fault = f"{len(places)} columns for" if places else "no column"
                raise AdpickError(
                    f"{self.path} has {fault} {column.name!r} among {list(map(text, row[:30]))}. "
                    f"Rename the column, or name it with --{name.replace('_', '-')}-column"
                )
            for at in places:
                key = text(row[at]) if column.every else name
                self.columns[key], self.headings[key] = column, text(row[at])
            chosen += places
        used = (n if n == heading else f"{n} = {heading!r}" for n, heading in self.headings.items())
        rest = [text(cell)[:40] for at, cell in enumerate(row) if at not in chosen[1:] and cell]
        self.reading.tell(f"Columns: {', '.join(used)}." + f" Not used: {rest[:50]}." * any(rest))
        return chosen


@dataclass(frozen=True)
class Labels[Name]:
    """A dictionary-encoded column: what is done to a distinct cell is done once."""

    names: list[Name]
    codes: Ints  # Each row's position in `names`.

    def add_up(self, values: Floats | Flags) -> Floats:
        return np.bincount(self.codes, values, len(self.names)).astype(np.float64)

    def where(self, test: Callable[[Name], object]) -> Flags:
        return np.fromiter(map(test, self.names), np.bool_)[self.codes]

    def only(self, rows: Flags) -> Labels[Name]:
        kept = np.bincount(codes := self.codes[rows], minlength=len(self.names)) > 0
        return Labels([*compress(self.names, kept.tolist())], (kept.cumsum() - 1)[codes])


def _key(heading: Cell) -> str:
    plain = unicodedata.normalize("NFKC", MONEY_UNIT.sub("", text(heading)))
    return re.sub(r"[\s_.\"'-]", "", plain).casefold()
