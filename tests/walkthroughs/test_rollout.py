"""A shadow launch, a rollout, and a model that turns out bad."""

import time

import httpx
import pytest

from selector.local.adpick import Server
from tests.support.calls import act, served
from tests.support.commands import adpick_json
from tests.support.waiting import wait_for

RATES = {"old": 0.04, "new": 0.08}
PROMISED_S = 2


def test_a_shadow_launch_learns_from_their_split_and_serves_only_the_control(team):
    shadow = {"arms": list(RATES), "control": "old", "mode": "observe"}
    team.apply(**shadow)
    team.send(*team.traffic([time.time() - 600], {"old": 9000, "new": 2000}, RATES))

    report = team.report_when(winner="new")
    assert team.counts() == {"old": (9000, 360), "new": (2000, 160)}
    assert report["lift"]["over"] == "old" and report["lift_established"]
    assert served(team.http, team.name) == {"old": 1}
    assert "moves no traffic" in team.alert("stopped")["message"]

    team.apply(**shadow | {"mode": "serve"})
    assert served(team.http, team.name)["new"] == 0.99  # The control is still watched.


def test_a_new_model_ramps_up_to_its_cap_and_waits_for_an_operator(team):
    def rollout(*flags, **new):
        arms = ["old", {"name": "new", "max_share": 0.2, **new}]
        return team.apply(*flags, arms=arms, control="old", on_verdict="alert")

    team.apply(arms=["old"], control="old", on_verdict="alert")
    assert "added arm 'new' (dry run" in rollout("--dry-run", ramp_s=86_400)
    assert team.shares() == {"old": 1}

    rollout(ramp_s=86_400)
    assert team.shares()["new"] < 0.002
    rollout(ramp_s=3)
    wait_for(lambda: served(team.http, team.name) == pytest.approx({"old": 0.8, "new": 0.2}))

    team.show(team.select(10_000), RATES)
    alert = team.alert("stopped")
    assert (alert["winner"], alert["promoted"]) == ("new", False)
    report = team.report_when(state="running", winner=None, leader="new")
    assert "waits for an operator" in report["why_not_stopped"]
    assert served(team.http, team.name) == pytest.approx({"old": 0.8, "new": 0.2})

    team.run("stop")
    assert served(team.http, team.name)["new"] == 0.99
    team.report_when(state="stopped", winner="new", stop_reason="pbest")
    history = adpick_json(team.settings, "history", team.name)["history"]
    assert [(each["revision"], each["action"]) for each in history] == list(
        enumerate(["apply", "apply", "apply", "verdict", "stop"], 1)
    )


def test_a_change_made_on_an_old_revision_is_refused(team):
    team.apply(arms=list(RATES))
    url = f"/v1/experiments/{team.name}"
    seen = {"if-match": team.http.get(f"{url}/definition").headers["etag"]}
    team.run("disable", "new", "--if-revision", 1)

    definition = {"arms": ["new", "newer"], "click_window_s": 1}
    assert team.http.put(url, json=definition, headers=seen).status_code == 412
    assert "revision 2" in team.run("enable", "new", "--if-revision", 1, fails=True)
    assert team.shares() == {"old": 1, "new": 0}


def test_controls_reach_every_server_within_two_seconds_and_outlast_apply(team, tmp_path):
    def soon_serves(*arms):
        """Only a request that began after the deadline can break the promise."""
        deadline = time.monotonic() + PROMISED_S

        def obeys(http):
            late = time.monotonic() > deadline
            seen = served(http, team.name)
            assert set(seen) == set(arms) or not late, seen
            return set(seen) == set(arms)

        wait_for(lambda: obeys(team.http) and obeys(other))

    arms = ["old", "new", "bad"]
    team.apply(arms=arms)
    with (
        Server(team.settings, tmp_path) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as other,
    ):
        team.run("disable", "bad")
        soon_serves("old", "new")
        act(other, team.name, "pin", arm="old").raise_for_status()
        soon_serves("old")

        team.apply(arms=[*arms, "newer"])
        wait_for(lambda: other.get(f"/v1/experiments/{team.name}").json()["revision"] == 4)
        soon_serves("old")
        team.run("unpin")
        soon_serves("old", "new", "newer")
        act(other, team.name, "enable", arm="bad").raise_for_status()
        soon_serves(*arms, "newer")

        team.run("stop", "--winner", "new")
        soon_serves("new")
        team.apply(arms=[*arms, "newer"], floor=0.02)
        team.report_when(revision=8, state="stopped", winner="new", stop_reason="manual")

    wait_for(lambda: len(team.alerts()) == 8)
    assert [each["kind"] for each in team.alerts()] == [
        *("created", "disabled", "pinned", "updated", "unpinned", "enabled", "stopped", "updated")
    ]
    assert "'bad'" in team.alert("disabled")["message"]
