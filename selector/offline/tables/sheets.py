"""Finds the table in a file, and gives its cells in batches of rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pyarrow import csv as arrow_csv
from pyarrow import json, parquet
from python_calamine import CalamineWorkbook

from selector.bandit.arrays import Ints
from selector.errors import AdpickError
from selector.offline.tables.cells import Cell
from selector.offline.tables.columns import Header, Labels

Batch = tuple[Ints, list[Labels[Cell]]]  # The numbers of some lines, and their cells by column.

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
BLOCK_BYTES = 1 << 20
# Quotes after a space, and the ' that keeps a spreadsheet from running a formula.
_WRAPPED = r"""^ +"(.*)" *$|^'([=+@'-])"""
_SPARE_COLUMNS = 8  # A row may end in this many more separators than the header.


def batches(path: Path, header: Header, whole: bool) -> Iterator[Batch]:
    suffix = re.sub(r"\.(gz|bz2|zst)$", "", path.name).lower().rpartition(".")[2]
    if suffix in ("xlsx", "xlsm", "xlsb", "xls", "ods"):
        return iter([_workbook(path, header)])
    read = {"parquet": _parquet, "jsonl": _json, "ndjson": _json}.get(suffix, _delimited)
    parts: Iterator[pa.RecordBatch] = filter(len, read(path, header))
    if whole and (every := list(parts)):
        parts = iter([pa.concat_batches(every)])
    return ((part.column(0).to_numpy(), list(map(_encoded, part.columns[1:]))) for part in parts)


def _encoded(column: Any) -> Labels[Cell]:
    coded = pc.dictionary_encode(column)
    cells = [cell if cell == cell else "" for cell in coded.dictionary.to_pylist()]  # NaN is empty.
    return Labels([*cells, ""], coded.indices.cast(pa.int64()).fill_null(len(cells)).to_numpy())


def _numbered(parts: Iterable[pa.RecordBatch], names: list[str]) -> Iterator[pa.RecordBatch]:
    line = 1
    for part in parts:
        yield part.select(names).add_column(0, "", pa.arange(line, line := line + len(part)))


def _parquet(path: Path, header: Header) -> Iterator[pa.RecordBatch]:
    file = parquet.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False)
    names = [file.schema_arrow.names[at] for at in header.choose(file.schema_arrow.names)[1:]]
    return _numbered(file.iter_batches(columns=[*set(names)]), [names[0], *names])


def _json(path: Path, header: Header) -> Iterator[pa.RecordBatch]:
    stream: Any = pa.input_stream(path)
    head = io.TextIOWrapper(stream, "utf-8-sig").readlines(BLOCK_BYTES)
    records = [msgspec.json.decode(line, type=dict) for line in head if line.strip()]
    keys = list(dict.fromkeys(itertools.chain(*records)))
    names, types = [keys[at] for at in header.choose(keys)[1:]], {}
    for name in names:  # A whole number may be followed by fractions, unless it is a long id.
        values = [record.get(name) for record in records]
        long = any(type(value) is int and abs(value) > 2**53 for value in values)
        kind = pa.decimal128(38) if long else pa.infer_type(values)
        types[name] = pa.float64() if kind in (pa.int64(), pa.null()) else kind
    parsing = json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore")
    return _numbered(json.open_json(path, parse_options=parsing), [names[0], *names])


def _delimited(path: Path, header: Header) -> Iterator[pa.RecordBatch]:
    decoder = webencodings.IncrementalDecoder(header.reading.encoding, errors="strict")
    head = pa.input_stream(path).read(BLOCK_BYTES)
    top = re.split(r"\r\n?|\n", decoder.decode(head, final=len(head) < BLOCK_BYTES))
    at = header.position([re.split(f"[{SEPARATORS}]", line) for line in top[:HEADER_WITHIN_LINES]])
    header.separator = mark = max(SEPARATORS, key=re.sub(r'"[^"]*"', "", top[at]).count)
    row = next(csv.reader(top[at:], delimiter=mark, skipinitialspace=True))
    places, names = header.choose(row), list(map(str, range(len(row) + _SPARE_COLUMNS)))
    codec, line = (decoder.encoding or webencodings.UTF8).codec_info.name, at + 1
    parsing: Any = arrow_csv.ParseOptions(delimiter=mark, newlines_in_values=True)
    parsing.ignore_empty_lines, parsing.pad_short_rows = False, True
    reading = arrow_csv.ReadOptions(skip_rows=at, column_names=names, encoding=codec)
    as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    part: Any
    for part in arrow_csv.open_csv(path, reading, parsing, as_text):
        cells, spare = map(_side_by_side, (part.columns[: len(row)], part.columns[len(row) :]))
        breaks, marks = (pc.count_substring(cells, sign).to_numpy() for sign in ("\n", mark))
        lines = line + (breaks + 1).cumsum() - breaks - 1
        swallowed = (breaks > 0) & (marks >= len(row) - 1)  # By a quote that is left open.
        misshapen = swallowed | (pc.utf8_length(pc.utf8_trim_whitespace(spare)).to_numpy() > 0)
        if misshapen.any():
            raise AdpickError(
                f"{path}, line {lines[misshapen.argmax()]}: the values do not fit {len(row)} "
                f"headings. Put quotes around any value that holds a {mark!r}, and close each quote"
            )
        line += len(part) + int(breaks.sum())
        bare = [pc.replace_substring_regex(part.column(at), _WRAPPED, r"\1\2") for at in places]
        yield pa.record_batch([pa.array(lines), *bare], names=["line", *map(str, places)])


def _side_by_side(columns: list[Any]) -> Any:
    return pc.binary_join_element_wise(*columns, pa.scalar(""), null_handling="replace")


def _workbook(path: Path, header: Header) -> Batch:
    book, wanted = CalamineWorkbook.from_path(path), header.reading.sheet
    if wanted is not None and wanted not in book.sheet_names:
        raise AdpickError(f"{path} has no sheet {wanted!r}, only {book.sheet_names}")
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in ([wanted] if wanted else book.sheet_names)
    }
    fit = [n for n in sheets if not all(map(header.missing, sheets[n][:HEADER_WITHIN_LINES]))]
    if len(fit) > 1:
        raise AdpickError(f"{path} has a table on each of {fit}. Choose one with --sheet")
    rows = (sheets[fit[0]] if fit else max(sheets.values(), key=len)) or [[]]
    at = header.position(rows[:HEADER_WITHIN_LINES])
    codes, places = np.arange(at, len(rows)), header.choose(rows[at])
    return codes + 1, [Labels([row[place] for row in rows], codes) for place in places]
