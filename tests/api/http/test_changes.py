import time

import pytest

from tests.support.calls import act, counts, feed, refusal, report, select, served
from tests.support.waiting import wait_for


@pytest.fixture
def path(name):
    return f"/v1/experiments/{name}"


def dry(http, path, action, **body):
    return http.post(f"{path}/{action}?dry_run=true", json=body).raise_for_status().json()


def test_a_patch_changes_only_what_it_names(http, name, path):
    http.patch(path, json={"options": {"floor": 0.1}}).raise_for_status()
    patch = {"options": {"stop_threshold": None}, "add_arms": ["d"], "retire_arms": ["a"]}
    options = http.patch(path, json=patch).json()["experiment"]["options"]
    assert (options["floor"], options["stop_threshold"]) == (0.1, None)
    assert set(served(http, name)) == set("bcd")
    assert http.patch(path, json=patch).json()["changes"] == []
    assert refusal(http.patch(f"{path}-2", json={})) == (404, "unknown_experiment")
    assert refusal(http.patch(path, json={"retire_arms": ["z"]})) == (404, "unknown_arm")


def test_a_definition_can_be_put_back_as_it_is_or_edited(http, name, path):
    heir = {"name": "d", "payload": [1], "inherits": {"arm": "b", "weight": 0.5}}
    known = {"name": "e", "prior": {"impressions": 500, "clicks": 4}}
    http.patch(path, json={"add_arms": [heir, known], "retire_arms": ["a"]}).raise_for_status()
    act(http, name, "disable", arm="c")
    definition = http.get(f"{path}/definition").json()
    assert http.put(path, json=definition).json()["changes"] == []
    definition["options"]["floor"] = 0.02
    definition["arms"].append("f")
    changes = http.put(path, json=definition).json()["changes"]
    assert changes == ["floor from null to 0.02", "added arm 'f'"]
    assert refusal(http.put(path, json=definition | {"flor": 1})) == (400, "invalid")


def test_each_wrong_field_is_named_in_plain_words(http, path):
    options = {"stop_threshold": 95, "policy": "best", "flor": 0.1}
    reply = http.patch(path, json={"options": options, "add_arms": [{"name": "d", "ramp_s": "1h"}]})
    assert reply.json()["error"]["fields"] == {
        "options.stop_threshold": "must be below 1",
        "options.policy": "must be one of beta, bootstrap, epsilon-greedy, even, gaussian, ucb1",
        "options.flor": "there is no such field (did you mean floor?)",
        "add_arms[0].ramp_s": "must be a number",
    }
    reply = http.patch(path, json={"options": {"control": "z"}})
    assert reply.json()["error"]["fields"] == {"control": "control 'z' is not one of the arms"}


def test_only_an_archived_experiment_is_deleted_and_its_name_starts_clean(http, name, path):
    feed(http, name, a=(7, 2))
    assert refusal(http.delete(path)) == (409, "conflict")
    act(http, name, "archive")
    assert http.delete(f"{path}?dry_run=true").json()["changes"] == ["deleted"]
    http.delete(path).raise_for_status()
    assert refusal(select(http, name)) == refusal(http.delete(path)) == (404, "unknown_experiment")
    http.put(path, json={"arms": ["a"]}, headers={"if-match": '"0"'}).raise_for_status()
    feed(http, name, a=(1, 0))
    assert counts(http, name) == {"a": (1, 0)}
    assert [each["revision"] for each in http.get(f"{path}/history").json()["history"]] == [1]


def test_a_dry_run_gives_the_revision_that_it_saw_and_what_will_be_in_force(http, name, path):
    seen = dry(http, path, "stop", winner="b")
    assert (seen["revision"], seen["in_force"]["shares"]) == (1, {"a": 0, "b": 1, "c": 0})
    act(http, name, "pin", arm="c")
    stale = http.post(f"{path}/stop", json={"winner": "b"}, headers={"if-match": '"1"'})
    assert refusal(stale) == (412, "stale_revision")
    assert dry(http, path, "stop", winner="b")["warnings"] == ["The pin on 'c' ends."]
    assert "'c' until it is unpinned" in dry(http, path, "resume")["in_force"]["summary"]
    assert report(http, name)["revision"] == 2


def test_an_exclusion_shows_its_real_span_and_counts_and_comes_back_alone(http, name, path):
    start = int(time.time()) - 600
    feed(http, name, ts=start, a=(30, 9))
    [first] = dry(http, path, "exclude", **{"from": start, "to": start + 1})["spans"]
    assert first["from"] <= start < first["to"] - 1
    assert (first["impressions"], first["clicks"]) == (30, 9)
    for span in ({"from": start, "to": start + 1}, {"from": first["to"], "to": first["to"] + 1}):
        [made] = act(http, name, "exclude", **span).json()["spans"]
    [back] = dry(http, path, "include", **{"from": made["from"], "to": made["to"]})["spans"]
    assert back == made | {"impressions": 0, "clicks": 0}
    [warning] = dry(http, path, "exclude", **{"from": start + 4000, "to": start + 5000})["warnings"]
    assert "future" in warning


def test_the_history_has_actor_and_reason_and_is_paged(http, name, path):
    for arm in "abc":
        http.post(f"{path}/pin", json={"arm": arm}, params={"reason": f"try\n{arm}"})
    page = http.get(f"{path}/history?limit=3").json()
    assert [(e["revision"], e["actor"], e["reason"]) for e in page["history"]] == [
        (4, "anonymous", "try c"),
        (3, "anonymous", "try b"),
        (2, "anonymous", "try a"),
    ]
    rest = http.get(f"{path}/history?limit=3&before={page['next']}").json()
    assert ([each["revision"] for each in rest["history"]], rest["next"]) == ([1], None)
    assert http.get(f"{path}/history?before=1").json() == {"history": [], "next": None}


def test_a_bulk_put_takes_or_refuses_each_by_itself(http, name):
    bodies = {f"{name}-1": {"arms": ["a"]}, "a/b": {"arms": ["a"]}, f"{name}-2": 5}
    good, *bad = http.put("/v1/experiments", json={"experiments": bodies}).json()["experiments"]
    assert good["revision"] == 1 and select(http, f"{name}-1").json()["arm"] == "a"
    assert [each["error"]["code"] for each in bad] == ["invalid", "invalid"]


def test_a_template_is_created_read_put_back_and_deleted(http, name):
    path, body = f"/v1/templates/{name}", {"match": f"{name}-*", "options": {"floor": 0.1}}
    assert http.put(f"{path}?dry_run=true", json=body).json()["revision"] == 0
    assert refusal(http.get(path)) == (404, "unknown_template")
    assert http.put(path, json=body).json()["revision"] == 1
    stored = http.get(path).json()
    assert stored in http.get("/v1/templates").json()["templates"]
    assert http.put(path, json=stored).json()["changes"] == []
    assert http.put(path, json=body | {"max_arms": 2}).json()["changes"] == [
        "max_arms from 100 to 2"
    ]
    assert refusal(http.delete(path, headers={"if-match": '"1"'})) == (412, "stale_revision")
    assert refusal(http.put(path, json=body | {"options": {"holdout": 0.1}})) == (400, "invalid")
    http.delete(path).raise_for_status()
    assert refusal(http.get(path)) == (404, "unknown_template")


def test_approving_a_verdict_leaves_its_rivals_watched_and_naming_the_winner_does_not(http, name):
    options = {"on_verdict": "alert", "min_duration_s": 0, "practical_difference": 0.01}
    http.patch(f"/v1/experiments/{name}", json={"options": options}).raise_for_status()
    feed(http, name, ts=time.time() - 2000, a=(400, 200), b=(400, 4), c=(400, 4))
    wait_for(lambda: http.get(f"/v1/experiments/{name}/definition").json()["verdict"])
    approved = dry(http, f"/v1/experiments/{name}", "stop")["in_force"]["shares"]
    named = dry(http, f"/v1/experiments/{name}", "stop", winner="a")["in_force"]["shares"]
    assert (approved["a"], named["a"]) == (pytest.approx(0.99), 1)
