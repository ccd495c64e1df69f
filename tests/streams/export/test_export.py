"""The exported log holds what the service counted, and nothing else."""

import csv
import json
import random
import time
from collections import Counter

import pytest
from pyarrow import parquet

from selector.kafka.topics import Topics
from tests.streams.recovery.test_recovery import drop_records
from tests.support.calls import act, counts, report
from tests.support.commands import adpick, adpick_json
from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.support.topics import publish
from tests.support.waiting import wait_for

OUTCOMES = [
    {"name": "sale", "after": "click", "window_s": 3600},
    {"name": "latency", "after": "impression"},
]
FORMULA = '=HYPERLINK("a,b")\nnext'


@pytest.fixture(scope="module")
def stack(apache_kafka, redis_url, tmp_path_factory):
    settings = fresh_settings(apache_kafka, redis_url)
    with running_stack(settings, tmp_path_factory.mktemp("export")) as stack:
        yield stack


def create(stack, name, **options):
    body = {"arms": ["a", "b"], "click_window_s": 600, **options}
    stack.http.put(f"/v1/experiments/{name}", json=body).raise_for_status()


def send(stack, wait=True, **events):
    def read():
        return stack.http.get("/v1/accounting").json()["read"]

    expected = read() + sum(map(len, events.values()))
    for kind, records in events.items():
        publish(stack.settings.kafka, getattr(Topics(stack.settings), kind), records)
    wait_for(lambda: not wait or read() == expected)


def exported(stack, name, path, *flags):
    adpick(stack.settings, "export", name, "--output", path, *flags)
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def messy_traffic(name, start):
    """Copies that disagree, late events, orphans, refunds and bad records."""
    draw, impressions, clicks, outcomes = random.Random(1), [b"junk"], [], []
    for n in range(600):
        at = {"decision_id": f"{name}-{n}", "ts": start + n / 2 - 5000 * (n % 50 == 0)}
        shown = at | {"experiment": name, "bid": 2, "outcomes": {"latency": n}}
        impressions += [shown | {"arm": draw.choice("aabbz")} for _ in range(draw.randrange(3))]
        clicks += [
            at | {"ts": at["ts"] + draw.choice([1, 2, 700]), "value": draw.choice([None, 0.25])}
            for _ in range(draw.randrange(3))
        ]
        sale = at | {"outcome": "sale", "ts": at["ts"] + 5}
        outcomes += [
            sale | {"event_id": draw.randrange(2), "value": draw.choice([80, 12.5, -30])}
            for _ in range(draw.randrange(4))
        ]
    return {"outcomes": outcomes, "clicks": clicks, "impressions": impressions}


def test_totals_equal_the_services_and_spans_divide_them(stack, name, tmp_path):
    start = time.time() // 1 - 800
    create(stack, name, outcomes=OUTCOMES)
    send(stack, **messy_traffic(name, start))
    act(stack.http, name, "exclude", **{"from": start + 70, "to": start + 110}).raise_for_status()
    rows, totals = exported(stack, name, tmp_path / "log.parquet"), Counter()
    for row in rows:
        totals[row["arm"], "impressions"] += 1
        for column in ("click", "value", "outcome.sale", "outcome.latency"):
            totals[row["arm"], column] += row[column]
    assert 100 < len(rows) == len({row["decision_id"] for row in rows}) and all(totals.values())
    assert not any(start + 70 <= row["ts"].timestamp() < start + 110 for row in rows)

    def served():
        found = {}
        for arm in report(stack.http, name)["arms"]:
            own = {"impressions": arm["impressions"], "click": arm["clicks"], "value": arm["value"]}
            own |= {f"outcome.{o['name']}": arm["outcomes"][o["name"]]["total"] for o in OUTCOMES}
            found |= {(arm["name"], column): total for column, total in own.items()}
        return found

    wait_for(lambda: served() == pytest.approx(dict(totals)))
    before, after = (
        exported(stack, name, tmp_path / "part.parquet", flag, start + 200)
        for flag in ("--to", "--from")
    )
    assert before and after
    parts, whole = ([str(row | {"open": None}) for row in log] for log in (before + after, rows))
    assert sorted(parts) == sorted(whole)


def test_each_format_keeps_the_fields_and_csv_keeps_text_as_text(stack, name, tmp_path):
    create(stack, name)
    shown = {
        "decision_id": FORMULA,
        "arm": "a",
        "probability": 0.25,
        "unit": "@me",
        "stratum": "-1",
    }
    now, context = round(time.time()), {"device": "=phone"}
    impression = shown | {"experiment": name, "ts": now, "context": context}
    send(stack, impressions=[impression], clicks=[{"decision_id": FORMULA, "value": -1.5}])
    [table], [lines], [sheet] = (
        exported(stack, name, tmp_path / f"log.{kind}") for kind in ("parquet", "jsonl", "csv")
    )
    expected = shown | {"click": 1, "value": -1.5, "open": 1}
    assert expected.items() <= table.items() and expected.items() <= lines.items()
    assert json.loads(table["context"]) == lines["context"] == context
    assert lines["ts"] == sheet["ts"] == table["ts"].strftime("%Y-%m-%dT%H:%M:%S.000Z")
    assert table["ts"].timestamp() == now
    texts = [sheet[column] for column in ("decision_id", "unit", "stratum", "value")]
    assert texts == [f"'{FORMULA}", "'@me", "'-1", "-1.5"]


def test_a_wrong_name_or_path_is_refused_and_leaves_no_file(stack, name, tmp_path):
    create(stack, name)
    for experiment, path, message in [
        ("nobody", "log.csv", "no experiment 'nobody'"),
        (name, "log.xlsx", "must end in"),
        (name, "absent/log.csv", "cannot write"),
    ]:
        arguments = "export", experiment, "--output", tmp_path / path
        assert message in adpick(stack.settings, *arguments, fails=True)
    assert not list(tmp_path.iterdir())
    assert exported(stack, name, tmp_path / "empty.parquet") == []


def test_unread_events_are_joined_and_what_retention_took_is_told(stack, name, tmp_path):
    create(stack, name)
    shown = [{"decision_id": f"{name}-{n}", "experiment": name, "arm": "a"} for n in range(30)]
    command = stack.settings, "export", name, "--output", tmp_path / "log.csv"
    send(stack, impressions=shown[:20])
    wait_for(lambda: counts(stack.http, name)["a"] == (20, 0))
    stack.worker.stop()
    send(stack, wait=False, impressions=shown[10:], clicks=shown[::3])
    whole = {"impressions": 30, "clicks": 10, "missing": 0, "complete_from": None}
    assert adpick_json(*command) == whole
    drop_records(stack.settings, Topics(stack.settings).impressions)
    assert adpick_json(*command)["missing"] == 20
    drop_records(stack.settings, Topics(stack.settings).blocks)
    assert adpick_json(*command)["complete_from"]
