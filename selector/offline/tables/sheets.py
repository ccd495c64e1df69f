"""Finds the table in a text file or a workbook, and gives its header and its numbered rows."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import webencodings
from python_calamine import CalamineError, CalamineWorkbook

from selector.errors import AdpickError
from selector.offline.tables.cells import Cell

Row = Sequence[Cell]
Missing = Callable[[Row], list[str]]  # The needed columns that a would-be header lacks.

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100


@dataclass(frozen=True)
class Sheet:
    header: Row
    rows: Iterator[tuple[int, Row]]  # Each with the number of its line.
    separator: str | None = None


def open_sheet(path: Path, missing: Missing, encoding: str, sheet: str | None) -> Sheet:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise AdpickError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix.lower() in WORKBOOKS:
        return _workbook(path, data, missing, sheet)
    return _delimited(path, _lines(path, data, encoding), missing)


def _lines(path: Path, data: bytes, encoding: str) -> Iterator[str]:
    try:
        text, _ = webencodings.decode(data, encoding, errors="strict")
    except LookupError:
        raise AdpickError(f"unknown encoding {encoding!r}; try utf-8 or windows-1252") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.end].splitlines()
        raise AdpickError(
            f"{path}, line {len(lines)}: {repr(lines[-1][-40:])[1:]} is not {encoding} text. "
            "Save the file as CSV UTF-8 or .xlsx, or name its encoding: --encoding windows-1252"
        ) from None
    # StringIO would hold four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def _delimited(path: Path, lines: Iterator[str], missing: Missing) -> Sheet:
    top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    split = [re.split(f"[{SEPARATORS}]", line) for line in top]
    at = _header_position(path, split, missing)
    try:  # Of the header alone: a title above it, or decimal commas below, would mislead.
        separator = csv.Sniffer().sniff(top[at].replace('"', ""), SEPARATORS).delimiter
    except csv.Error:
        raise AdpickError(f"{path}, line {at + 1}: separate the columns with commas") from None
    rows = _records(path, itertools.chain(top[at:], lines), separator, at + 1)
    _, header = next(rows)
    _header_position(path, [header], missing)
    return Sheet(header, rows, separator)


def _records(
    path: Path, lines: Iterator[str], separator: str, first: int
) -> Iterator[tuple[int, Row]]:
    # Without `strict`, a quote left open swallows the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise AdpickError(
            f"{path}, line {line}: {error}. Close each quote, just before a separator"
        ) from None


def _workbook(path: Path, data: bytes, missing: Missing, wanted: str | None) -> Sheet:
    sheets = _worksheets(path, data, wanted)
    tops = {name: rows[:HEADER_WITHIN_LINES] for name, rows in sheets.items()}
    fitting = [name for name, top in tops.items() if not all(map(missing, top))]
    if len(fitting) > 1:
        raise AdpickError(f"{path} has a table on each of {fitting}. Choose one with --sheet")
    rows = sheets[fitting[0]] if fitting else list(itertools.chain(*tops.values()))
    at = _header_position(path, rows[:HEADER_WITHIN_LINES], missing)
    return Sheet(rows[at], enumerate(rows[at + 1 :], at + 2))


def _worksheets(path: Path, data: bytes, wanted: str | None) -> dict[str, Sequence[Row]]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted is not None and wanted not in book.sheet_names:
            raise AdpickError(f"{path} has no sheet {wanted!r}, only {book.sheet_names}")
        return {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in ([wanted] if wanted else book.sheet_names)
        }
    except CalamineError as error:
        raise AdpickError(
            f"{path} is not a readable workbook ({error}). Save it again as .xlsx with no "
            "password; if it is text, end its name in .csv"
        ) from None


def _header_position(path: Path, top: Sequence[Row], missing: Missing) -> int:
    filled = [at for at, row in enumerate(top) if any(str(cell).strip() for cell in row)]
    if not filled:
        raise AdpickError(f"{path} is empty")
    at = min(filled, key=lambda at: (len(missing(top[at])), len(top[at]) == 1))
    if lacking := missing(top[at]):
        found = [str(cell).strip()[:40] for cell in top[at][:30]]
        raise AdpickError(
            f"{path} has no column {' or '.join(map(repr, lacking))}. The likeliest header "
            f"is {found}. Add or rename the column"
        )
    return at
