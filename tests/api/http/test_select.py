import time

import pytest

from tests.support.calls import act, counts, feed, metric, refusal, select, served
from tests.support.waiting import wait_for


def test_a_put_is_selectable_at_once_and_the_reply_is_an_impression(http):
    arms = [{"name": "gbdt", "payload": {"uri": "s3://models/7", "big": 2**70}}]
    http.put("/v1/experiments/7", json={"arms": arms})
    decision = select(http, 7, unit="u", context={"k": 1}).json()
    assert decision == {
        "decision_id": decision["decision_id"],
        "experiment": "7",
        "arm": "gbdt",
        "probability": 1.0,
        "importance": 1.0,
        "payload": arms[0]["payload"],
        "unit": "u",
        "context": {"k": 1},
    }
    events = {"impressions": [decision, decision], "clicks": [decision]}
    accepted = http.post("/v1/events", json=events).json()
    assert (accepted["impressions"], accepted["clicks"]) == (2, 1)
    wait_for(lambda: counts(http, "7") == {"gbdt": (1, 1)})


@pytest.mark.parametrize("path", ["/v1/select", "/v1/select/batch", "/v1/events"])
def test_a_request_that_lost_its_body_is_refused(http, path):
    assert refusal(http.post(path)) == (400, "invalid")


def test_a_batch_keeps_its_order_and_puts_errors_in_place(http, name):
    requests = [
        {"experiment": name, "arms": ["b", "unknown"]},
        {"experiment": "nothing"},
        {"experiment": name, "arms": ["unknown"]},
        {"arms": 3},
        *({"experiment": name, "unit": unit} for unit in range(300)),
    ]
    first, *rest = http.post("/v1/select/batch", json={"requests": requests}).json()["decisions"]
    assert (first["arm"], first["probability"]) == ("b", 1)
    codes = [each["error"]["code"] for each in rest[:3]]
    assert codes == ["unknown_experiment", "no_live_arm", "invalid"]
    assert [each["unit"] for each in rest[3:]] == list(range(300))
    assert http.post("/v1/select/batch", json={"requests": []}).json() == {"decisions": []}


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/v1/select", b'{"experiment": "nothing"}', (404, "unknown_experiment")),
        ("POST", "/v1/select", b'{"experiment": ', (400, "invalid")),
        ("POST", "/v1/select", b'{"experiment": "\xff"}', (400, "invalid")),
        ("POST", "/v1/select", b"", (400, "invalid")),
        ("GET", "/v1/select", b"", (405, "method_not_allowed")),
        ("DELETE", "/v1/policies", b"", (405, "method_not_allowed")),
        ("GET", "/v2/anything", b"", (404, "not_found")),
        ("GET", "/v1/experiments/nothing", b"", (404, "unknown_experiment")),
        ("GET", "/v1/experiments/nothing/history", b"", (404, "unknown_experiment")),
        ("POST", "/v1/experiments/nothing/pause", b"", (404, "unknown_experiment")),
        ("POST", "/v1/experiments/x/pause?dry_run=perhaps", b"", (400, "invalid")),
        ("POST", "/v1/experiments/x/pause?dry-run=true", b"", (400, "invalid")),
    ],
)
def test_every_error_has_the_one_shape(http, method, path, body, expected):
    assert refusal(http.request(method, path, content=body)) == expected


def test_clicks_move_the_traffic_and_a_pause_freezes_it(http, name):
    ts = time.time() - 300
    feed(http, name, ts=ts, a=(1500, 150), b=(1500, 3), c=(1500, 3))
    wait_for(lambda: served(http, name).get("a", 0) > 0.8)
    act(http, name, "pause").raise_for_status()
    frozen = served(http, name)["a"]
    feed(http, name, ts=ts, b=(1500, 1400))
    wait_for(lambda: (metric(http, "adpick_pbest", experiment=name, arm="b") or 0) > 0.9)
    assert served(http, name)["a"] == frozen > 0.8
    act(http, name, "resume")
    wait_for(lambda: served(http, name).get("b", 0) > 0.8)


def test_a_ramp_moves_with_no_event_or_change(http):
    http.put("/v1/experiments/ramp", json={"arms": ["old"]})
    http.put("/v1/experiments/ramp", json={"arms": ["old", {"name": "new", "ramp_s": 2}]})
    wait_for(lambda: served(http, "ramp").get("new") == pytest.approx(0.5))


def test_a_policy_is_sent_again_only_when_it_has_changed(http, name):
    path = f"/v1/experiments/{name}/policy"

    def unchanged_tag():
        tag = http.get(path).headers["etag"]
        return http.get(path, headers={"if-none-match": tag}).status_code == 304 and tag

    old = wait_for(unchanged_tag)
    act(http, name, "disable", arm="a")
    fresh = http.get(path, headers={"if-none-match": old})
    assert [arm["name"] for arm in fresh.json()["arms"]] == ["b", "c"]
    updates = http.post("/v1/policies", json={"etags": {name: old, "nothing": ""}}).json()
    assert [each["document"]["revision"] for each in updates["changed"]] == [2]
    assert updates["unknown"] == ["nothing"]
