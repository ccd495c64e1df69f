"""The examples in the docs, run as they stand but for the addresses."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.live import running_live
from tests.support.programs import program
from tests.support.services import fresh_settings

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def live(kafka, redis_url, tmp_path_factory):
    """With no tokens, as under `adpick dev`."""
    with running_live(fresh_settings(kafka, redis_url), tmp_path_factory.mktemp("stack")) as live:
        yield live


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text(), re.S)


def run(live, language, code, **environment):
    settings = live.stack.settings
    actual = {
        "http://127.0.0.1:8000": live.url,
        "127.0.0.1:50051": live.grpc,
        "127.0.0.1:9092": settings.kafka,
        '"adpick.': f'"{settings.prefix}.',
    }
    code = re.sub("|".join(map(re.escape, actual)), lambda found: actual[found[0]], code)
    command = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
    return subprocess.check_output([*command, code], text=True, env=os.environ | environment)


def test_each_way_of_integrating_counts_an_impression_and_a_click(live):
    program("curl")
    for language, code in examples("integrate.md")[:-1]:
        run(live, language, code)
    live.wait_for_counts("home", 4, 4)


def test_grpcurl_finds_the_service_by_reflection(live):
    grpcurl = Path(program("grpcurl"))
    create, *_, ask = examples("integrate.md")
    run(live, *create)
    reply = json.loads(run(live, *ask, PATH=f"{grpcurl.parent}:{os.environ['PATH']}"))
    assert (reply["arm"], reply["payload_json"]) == ("gbdt", '{"uri":"s3://models/7"}')


def test_the_candidates_example_prints_what_it_says(live):
    program("curl")
    create, rank = examples("candidates.md")
    run(live, *create)
    assert f"# {run(live, *rank)}" in rank[1]
    live.wait_for_counts("feed", 2, 1)
