"""`POST /v1/events`: outcomes, a token's scope, and a topic that takes no event."""

import httpx
from confluent_kafka.admin import AdminClient, NewTopic

from selector.kafka.topics import Topics
from selector.local.adpick import Server
from tests.support.calls import refusal, report
from tests.support.services import fresh_settings
from tests.support.topics import read_topic
from tests.support.waiting import wait_for


def test_outcomes_add_up_and_a_bad_one_refuses_the_request(http, name):
    definition = {"arms": ["a", "b", "c"], "outcomes": [{"name": "sale", "after": "click"}]}
    http.put(f"/v1/experiments/{name}", json=definition).raise_for_status()
    sale = {"decision_id": name, "outcome": "sale"}
    bad = http.post("/v1/events", json={"outcomes": [sale, {"decision_id": name}]})
    assert refusal(bad) == (400, "invalid_event") and "outcomes[1]" in bad.text
    events = {
        "impressions": [{"decision_id": name, "experiment": name, "arm": "a"}],
        "clicks": [{"decision_id": name}],
        "outcomes": [sale | {"event_id": n, "value": v} for n, v in [(1, 80), (1, 80), (2, -30)]],
    }
    reply = http.post("/v1/events", json=events)
    assert reply.json() == {"impressions": 1, "clicks": 1, "outcomes": 3}
    wait_for(lambda: report(http, name)["arms"][0]["outcomes"].get("sale", {}).get("total") == 50)


def test_a_scope_or_a_compacted_topic_refuses_events_and_says_why(
    apache_kafka, redis_url, tmp_path
):
    settings = fresh_settings(apache_kafka, redis_url)
    topics, admin = Topics(settings), AdminClient({"bootstrap.servers": apache_kafka})
    compacted = NewTopic(topics.clicks, 1, config={"cleanup.policy": "compact"})
    admin.create_topics([compacted])[topics.clicks].result()
    tokens = tmp_path / "tokens.toml"
    tokens.write_text('[tokens.shop]\ntoken = "key"\nrole = "client"\nexperiments = "shop-*"')
    own, other = ({"decision_id": 1, "experiment": e, "arm": "a"} for e in ("shop-1", "news"))
    with (
        Server(settings, tmp_path, env={"ADPICK_TOKENS_FILE": str(tokens)}) as server,
        httpx.Client(headers={"authorization": "Bearer key"}, timeout=60, trust_env=False) as http,
    ):
        mixed, allowed, click = (
            http.post(f"{server.url}/v1/events", json=body)
            for body in (
                {"impressions": [own, other]},
                {"impressions": [own]},
                {"clicks": [{"decision_id": 1}]},
            )
        )
    assert refusal(mixed) == (403, "forbidden") and "'news'" in mixed.text
    assert allowed.status_code == 202
    assert [each["experiment"] for each in read_topic(apache_kafka, topics.impressions)] == [
        "shop-1"
    ]
    assert click.status_code == 503 and f"{topics.clicks} is compacted" in click.text
