"""What the tests of the server ask of it again and again."""

import uuid

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_for


def select(http, name, **fields):
    return http.post("/v1/select", json={"experiment": name, **fields})


def served(http, name):
    """The chance of each arm that turns up in 300 decisions."""
    reply = http.post("/v1/select/batch", json={"requests": [{"experiment": name}] * 300})
    return {each["arm"]: each["probability"] for each in reply.json()["decisions"]}


def act(http, name, action, **body):
    return http.post(f"/v1/experiments/{name}/{action}", json=body)


def report(http, name):
    return http.get(f"/v1/experiments/{name}").raise_for_status().json()


def counts(http, name):
    return {arm["name"]: (arm["impressions"], arm["clicks"]) for arm in report(http, name)["arms"]}


def feed(http, name, ts=None, **arms):
    """Sends each arm's (impressions, clicks), and waits until they are counted."""
    before = counts(http, name)
    for arm, (impressions, clicks) in arms.items():
        ids = [uuid.uuid4().hex for _ in range(impressions)]
        events = {
            "impressions": [
                {"decision_id": id, "experiment": name, "arm": arm, "ts": ts} for id in ids
            ],
            "clicks": [{"decision_id": id, "ts": ts} for id in ids[:clicks]],
        }
        assert http.post("/v1/events", json=events).status_code == 202
        before[arm] = (before[arm][0] + impressions, before[arm][1] + clicks)
    wait_for(lambda: counts(http, name) == before)


def refusal(response):
    """The status and code of an error, which must have the promised shape."""
    assert response.headers["content-type"] == "application/json"
    body = response.json()
    assert list(body) == ["error"] and list(body["error"])[:2] == ["code", "message"]
    return response.status_code, body["error"]["code"]


def metric(http, name, **labels):
    for family in text_string_to_metric_families(http.get("/metrics").text):
        for sample in family.samples:
            if (sample.name, sample.labels) == (name, labels):
                return sample.value
    return None
