import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from selector.errors import AdpickError
from selector.offline.tables.cells import SIGNED
from selector.offline.tables.columns import ARM, CLICK, Column
from selector.offline.tables.reader import ReadOptions, read_log, read_table

COLUMNS = [ARM, CLICK, Column("value", SIGNED, if_blank=0)]
LONG_ID = 120_208_765_432_100_123
RECORDS = [
    {"arm": LONG_ID, "context": {"a": 1}, "click": False},
    {"arm": 7, "context": {"a": 2}, "click": True, "value": -1.125},
]
CSV = f"arm,click,value\n{LONG_ID},false,\n7,true,-1.1250\n"
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def read(path):
    table = read_table(path, COLUMNS)
    return table.labels("arm").names, table["click"].tolist(), table["value"].tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.ndjson.gz", "a.parquet"])
def test_a_log_reads_the_same_in_every_format(tmp_path, name):
    data = (CSV if ".csv" in name else JSON_LINES).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    if name.endswith("parquet"):
        arms = pa.array([str(LONG_ID), "7"]).dictionary_encode()
        values = [None, Decimal("-1.125")]
        parquet.write_table(pa.table({"arm": arms, "click": [False, True], "value": values}), path)
    assert read(path) == ([str(LONG_ID), "7"], [0, 1], [0, -1.125])


def test_json_may_have_a_fraction_only_far_down_and_anything_in_other_fields(saved):
    start = '{"arm":"a","click":0,"value":1,"x":1}\n{"arm":"a","click":0,"value":null,"x":[]}\n'
    path = saved(start * 15_000 + '{"arm":"b","click":1,"value":2.5}', "a.jsonl")
    assert sum(read(path)[2]) == 15_002.5


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.parquet", CSV),
        ("a.csv.gz", CSV),
        ("a.jsonl", CSV),
        ("a.jsonl", "[1]\n"),
        ("a.jsonl", ""),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(saved, name, text):
    with pytest.raises(AdpickError, match=name):
        read(saved(text, name))


def long_log(last_row):
    return "arm,click,value,note\n" + f'a,0,1.5,"{"x" * 200}\nx"\n' * 15_000 + last_row


def test_a_long_log_comes_in_batches_that_miss_no_row(saved):
    tables = list(read_log(saved(long_log("b,1,2,\nTotal,1,22502,\n")), COLUMNS, ReadOptions()))
    assert len(tables) > 2 and sum(table["value"].sum() for table in tables) == 22_502


@pytest.mark.parametrize(
    ("row", "message"), [("b,maybe,1,\n", "click is 'maybe'"), ('b,1,"1,5",\n', "--decimal comma")]
)
def test_a_fault_in_a_later_batch_is_refused_with_its_line(saved, row, message):
    with pytest.raises(AdpickError, match=f"line 30002: .*{message}"):
        list(read_log(saved(long_log(row)), COLUMNS, ReadOptions()))
