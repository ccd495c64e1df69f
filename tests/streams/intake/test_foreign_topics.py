"""One framed topic in a team's own layout, through the worker and every command that reads it."""

import csv
import json
from typing import NamedTuple

import httpx
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.calls import counts, report
from tests.support.commands import adpick, adpick_json
from tests.support.registry import (
    MockRegistry,
    avro_framer,
    json_framer,
    record_type,
    running_registry,
)
from tests.support.services import fresh_settings
from tests.support.stack import Stack, running_stack
from tests.support.topics import publish
from tests.support.waiting import wait_for

LAYOUT = {
    "impressions_map": "decision_id=id+':'+imp.id,experiment=site,arm=imp.model,bid=imp.price",
    "impressions_filter": "type=view",
    "clicks_map": "decision_id=ref",
    "clicks_filter": "type=click",
    "outcomes_map": "decision_id=ref,outcome=type,event_id=order.id,value=order.total",
    "outcomes_filter": "type=sale|signup",
}
IMP = record_type("Imp", id="long", model="string", price="double")
VIEW = record_type(
    "View", type="string", id="string", site="string", imp={"type": "array", "items": IMP}
)


class Team(NamedTuple):
    stack: Stack
    registry: MockRegistry

    def define(self, name, arms, *outcomes):
        body = {"arms": arms, "outcomes": [{"name": each, "after": "click"} for each in outcomes]}
        self.stack.http.put(f"/v1/experiments/{name}", json=body).raise_for_status()

    def send(self, *records):
        publish(self.stack.settings.kafka, self.stack.settings.impressions_topic, records)

    def totals(self, name, outcome):
        arms = report(self.stack.http, name)["arms"]
        return [arm["outcomes"].get(outcome, {}).get("total") for arm in arms]


@pytest.fixture(scope="module")
def team(apache_kafka, redis_url, tmp_path_factory):
    settings = fresh_settings(apache_kafka, redis_url)
    topic, admin = f"{settings.prefix}-ads", AdminClient({"bootstrap.servers": apache_kafka})
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    topics = {f"{kind}_topic": topic for kind in ("impressions", "clicks", "outcomes")}
    with running_registry() as registry:
        fields = dict(settings) | LAYOUT | topics | {"schema_registry": registry.url}
        with running_stack(type(settings)(**fields), tmp_path_factory.mktemp("foreign")) as stack:
            yield Team(stack, registry)


def view(name, *arms):
    listed = [{"id": n, "model": arm, "price": 0.5} for n, arm in enumerate(arms)]
    return {"type": "view", "id": name, "site": name, "imp": listed}


def test_listed_impressions_and_outcomes_count_and_are_redriven_and_exported(team, name, tmp_path):
    settings, http, frame = team.stack.settings, team.stack.http, json_framer(team.registry.url)
    team.define(name, ["a"], "sale")
    sales = [
        {"type": "sale", "ref": f"{name}:{n}", "order": {"id": order, "total": total}}
        for n, order, total in [(0, 1, 80), (0, 1, 80), (0, 2, "-30"), (1, 1, 7)]
    ]
    clicks = [{"type": "click", "ref": f"{name}:{n}"} for n in (0, 1)]
    others = [{"type": "signup", "ref": f"{name}:0"}, {"type": "scroll"}]
    shown = avro_framer(team.registry.url, VIEW)(view(name, "a", "b", "a"))
    team.send(shown, *map(frame, clicks + sales + others))
    wait_for(lambda: counts(http, name) == {"a": (2, 1)} and team.totals(name, "sale") == [50])
    wait_for(lambda: http.get("/v1/accounting").json()["rejected"] == 4)
    letters = adpick(settings, "tail", "dead-letters", "--no-follow").splitlines()
    reasons = sorted(line.split()[2] for line in letters)
    assert reasons == ["impression_rejected"] * 2 + ["unknown_arm", "unknown_outcome"]
    team.define(name, ["a", "b"], "sale", "signup")
    sample = adpick_json(settings, "doctor", "--sample=100")["sample"]
    assert [sample[n] for n in ("impressions", "clicks", "outcomes", "ignored")] == [3, 2, 5, 1]

    submitted = {"impressions": 1, "clicks": 1, "outcomes": 2, "left": {}}
    assert adpick_json(settings, "redrive") == adpick_json(settings, "redrive") == submitted
    wait_for(lambda: http.get("/v1/accounting").json()["duplicate"] == 1 + 4)
    wait_for(lambda: [team.totals(name, each) for each in ("sale", "signup")] == [[50, 7], [1, 0]])
    assert counts(http, name) == {"a": (2, 1), "b": (1, 1)}

    adpick(settings, "export", name, "--output", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open() as file:
        rows = [(r["arm"], r["value"], r["outcome.sale"]) for r in csv.DictReader(file)]
    assert sorted(rows) == [("a", "0", "0"), ("a", "0.5", "50"), ("b", "0.5", "7")]


def test_counting_waits_while_the_registry_is_down_and_loses_nothing(team, name):
    team.define(name, ["a"])
    http, registry = team.stack.http, team.registry
    evolved = VIEW | {"fields": [{"name": "new", "type": "int", "default": 0}, *VIEW["fields"]]}
    record = avro_framer(registry.url, evolved)(view(name, "a", "a"))
    rejected, registry.failure = http.get("/v1/accounting").json()["rejected"], 503
    team.send(record, json.dumps({"type": "click", "ref": f"{name}:1"}).encode())
    wait_for(lambda: registry.refused >= 2)
    assert counts(http, name) == {"a": (0, 0)}
    assert httpx.get(f"{team.stack.worker.url}/healthz", trust_env=False).is_success
    assert "Schema Registry" in team.stack.worker.output()
    registry.failure = None
    wait_for(lambda: counts(http, name) == {"a": (2, 1)})
    assert http.get("/v1/accounting").json()["rejected"] == rejected


def test_redrive_creates_what_a_new_template_matches_but_not_in_a_dry_run(team):
    settings, http = team.stack.settings, team.stack.http
    rejected = http.get("/v1/accounting").json()["rejected"]
    team.send(json.dumps(view("camp-1", "a", "b")).encode())
    wait_for(lambda: http.get("/v1/accounting").json()["rejected"] == rejected + 2)
    http.put("/v1/templates/camps", json={"match": "camp-*"}).raise_for_status()
    assert adpick_json(settings, "redrive", "--dry-run")["left"] == {"unknown_experiment": 2}
    assert adpick_json(settings, "redrive")["left"] == {}
    wait_for(lambda: http.get("/v1/experiments/camp-1").is_success)
    wait_for(lambda: counts(http, "camp-1") == {"a": (1, 0), "b": (1, 0)})
