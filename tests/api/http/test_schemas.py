import subprocess
import sys
from pathlib import Path

import httpx
import jsonschema_rs
import pytest

from selector.local.adpick import Server
from tests.support.calls import feed, report, select

CONFIG = Path(__file__).with_name("schemathesis.toml")


def test_the_server_does_what_its_openapi_says(settings, tmp_path):
    with Server(settings, tmp_path) as server:
        home = f"{server.url}/v1/experiments/home"
        httpx.put(home, json={"arms": [0, 1, 2]}, timeout=60, trust_env=False).raise_for_status()
        command = [
            *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
            *(f"--config-file={CONFIG}", "run", f"{server.url}/openapi.json"),
            *("--phases=fuzzing", "--max-examples=6"),
        ]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert "Traceback" not in server.output()


def schema(http, name):
    return jsonschema_rs.validator_for(http.get(f"/v1/schemas/{name}").raise_for_status().json())


def test_real_messages_fit_their_schemas(http, name):
    feed(http, name, a=(50, 5), b=(50, 1))
    schema(http, "impression").validate(select(http, name).json())
    schema(http, "report").validate(report(http, name))
    schema(http, "policy").validate(http.get(f"/v1/experiments/{name}/policy").json())


@pytest.mark.parametrize("kind", ["impression", "click", "alert", "dead-letter", "experiment"])
def test_a_schema_refuses_an_empty_message(http, kind):
    assert not schema(http, kind).is_valid({})
