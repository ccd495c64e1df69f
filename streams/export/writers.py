"""Writes tables one after another into a Parquet, CSV or JSON Lines file."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

type Write = Callable[[pa.Table], object]

_FORMULA = "^([-=+@\t\r'])"  # What a spreadsheet would run, and the quote that guards it.


@contextlib.contextmanager
def _parquet(file: BinaryIO, empty: pa.Table) -> Iterator[Write]:
    with parquet.ParquetWriter(file, empty.schema, compression="zstd") as writer:
        yield writer.write_table


@contextlib.contextmanager
def _csv(file: BinaryIO, empty: pa.Table) -> Iterator[Write]:
    with csv.CSVWriter(file, _with_text_times(empty).schema) as writer:
        yield lambda table: writer.write_table(_with_text_times(_guarded(table)))


@contextlib.contextmanager
def _json_lines(file: BinaryIO, empty: pa.Table) -> Iterator[Write]:
    encode_lines = msgspec.json.Encoder().encode_lines

    def write(table: pa.Table) -> None:
        rows = _with_text_times(table).to_pylist()
        for row in rows:
            row["context"] = row["context"] and msgspec.Raw(row["context"])
        file.write(encode_lines(rows))

    yield write


WRITERS: dict[str, Callable[[BinaryIO, pa.Table], AbstractContextManager[Write]]] = {
    ".parquet": _parquet,
    ".csv": _csv,
    ".jsonl": _json_lines,
}


def _with_text_times(table: pa.Table) -> pa.Table:
    times: Any = table["ts"].cast(pa.timestamp("ms")).cast(pa.string())
    return table.set_column(0, "ts", pc.replace_substring_regex(times, " (.*)", r"T\1Z"))


def _guarded(table: pa.Table) -> pa.Table:
    columns: list[Any] = table.columns
    guarded = [
        pc.replace_substring_regex(each, _FORMULA, r"'\1") if each.type == pa.string() else each
        for each in columns
    ]
    return pa.table(guarded, schema=table.schema)
