"""A real Prometheus scrapes adpick, and runs the rules and the Grafana dashboard of deploy/."""

import json
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from selector.local.ports import HOST, free_port
from selector.local.process import Process
from tests.support import calls
from tests.support.programs import program
from tests.support.waiting import wait_for
from tests.walkthroughs.team import HOUR_S

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
SPLIT = {"a": 500, "b": 500}


class Prometheus(Process):
    def __init__(self, folder, **jobs):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(DEPLOY / "alerts.yml")],
            "scrape_configs": [
                {"job_name": f"adpick-{job}", "static_configs": [{"targets": [f"{HOST}:{port}"]}]}
                for job, port in jobs.items()
            ],
        }
        (folder / "config.yml").write_text(json.dumps(config))
        self.address = f"{HOST}:{free_port()}"
        flags = [
            f"--config.file={folder / 'config.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]
        super().__init__("Prometheus", [program("prometheus"), *flags], folder)

    def is_ready(self):
        return "ready to receive web requests" in self.output()

    def get(self, path, **params):
        url = f"http://{self.address}/api/v1/{path}"
        reply = httpx.get(url, params=params, trust_env=False, timeout=60)
        return reply.raise_for_status().json()["data"]

    def summaries(self, experiment):
        """By rule. One that is pending fires once it has lasted."""
        return {
            alert["labels"]["alertname"]: alert["annotations"]["summary"]
            for alert in self.get("alerts")["alerts"]
            if alert["labels"].get("experiment") == experiment
        }


@pytest.fixture(scope="module")
def prometheus(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with Prometheus(folder, server=stack.server.port, worker=stack.worker.port) as prometheus:
        yield prometheus


def minutes(first, last):
    start = int(time.time()) - 2 * HOUR_S
    return range(start + 60 * first, start + 60 * last, 60)


def test_promtool_accepts_the_configuration_for_kubernetes():
    subprocess.run([program("promtool"), "check", "config", DEPLOY / "prometheus.yml"], check=True)


def test_a_waiting_verdict_raises_its_rule_and_every_panel_has_data(team, prometheus):
    def empty():
        calls.select(team.http, team.name).raise_for_status()
        filled = [
            query.replace("$__rate_interval", "5m").replace("$experiment", team.name)
            for query in QUERIES
        ]
        results = {query: prometheus.get("query", query=query)["result"] for query in filled}
        return [q for q, found in results.items() if {r["value"][1] for r in found} <= {"NaN"}]

    team.apply(arms=list(SPLIT), on_verdict="alert")
    team.send(*team.traffic(minutes(0, 10), SPLIT, {"a": 0.1, "b": 0.02}))
    assert wait_for(lambda: prometheus.summaries(team.name)) == {
        "AdpickVerdictWaiting": f"{team.name} has a verdict that waits for an operator."
    }
    wait_for(lambda: empty() == [])
    assert team.name in prometheus.get("label/experiment/values", **{"match[]": "adpick_pbest"})

    team.run("stop")
    wait_for(lambda: not prometheus.summaries(team.name))


def test_a_winner_that_breaches_a_guardrail_raises_that_rule_and_the_reopening(team, prometheus):
    guarded = {"outcomes": [{"name": "ms"}], "guardrails": [{"outcome": "ms", "max_lift": 0.2}]}
    team.apply(arms=list(SPLIT), control="b", **guarded)
    rates = {"a": 0.1, "b": 0.02}
    team.send(*team.traffic(minutes(0, 5), SPLIT, rates, outcomes={"ms": 40}))
    team.report_when(state="stopped", winner="a")
    # Or the control would win at once, and the verdict would no longer stand reopened.
    team.apply(arms=list(SPLIT), control="b", stop_threshold=None, **guarded)

    impressions, clicks = team.traffic(minutes(5, 15), SPLIT, rates)
    slow = [each | {"outcomes": {"ms": 400 if each["arm"] == "a" else 40}} for each in impressions]
    team.send(slow, clicks)
    rules = {"AdpickGuardrailBreached", "AdpickVerdictReopened"}
    wait_for(lambda: prometheus.summaries(team.name).keys() == rules)
