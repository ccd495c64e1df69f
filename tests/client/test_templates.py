"""A select creates what a template allows, over HTTP and in the SDK alike."""

import itertools
from functools import partial

import pytest

from selector.errors import AdpickError
from tests.support.waiting import wait_for

_numbers = itertools.count()


@pytest.fixture
def template(live):
    """Makes a template, and gives the prefix of the names that it matches."""

    def make(**fields):
        prefix = f"camp{next(_numbers)}-"
        spec = {"match": f"{prefix}*", **fields}
        live.stack.http.put(f"/v1/templates/{prefix}all", json=spec).raise_for_status()
        return prefix

    return make


@pytest.fixture(params=["http", "sdk"])
def choose(request, live):
    """Gives the arm, or the code of the error."""

    def over_http(name, arms=None):
        reply = live.select(experiment=name, arms=arms).json()
        return reply.get("arm") or reply["error"]["code"]

    def in_process(client, name, arms=None):
        try:
            return client.select(name, arms).arm
        except AdpickError as error:
            return error.code

    with live.client() as client:
        yield over_http if request.param == "http" else partial(in_process, client)


def stored_arms(live, name):
    reply = live.stack.http.get(f"/v1/experiments/{name}/policy").json()
    return [arm["name"] for arm in reply.get("arms", ())]


def test_the_first_select_of_a_name_or_an_arm_is_answered_and_creates_it(live, template, choose):
    name = template() + "shoes"
    assert choose(name) == "unknown_experiment"
    assert choose(name, ["a"]) == choose(name) == "a"
    assert [choose(name, [arm]) for arm in ("b", 7, "a")] == ["b", "7", "a"]
    assert {choose(name, ["c", "d"]) for _ in range(64)} == {"c", "d"}
    wait_for(lambda: stored_arms(live, name) == ["a", "b", "7", "c", "d"])
    history = live.stack.http.get(f"/v1/experiments/{name}/history").json()["history"]
    assert {entry["actor"] for entry in history} <= {"admin", "client"}
    assert choose("no-template", ["a"]) == "unknown_experiment"


def test_a_quota_refuses_only_what_it_must(live, template, choose):
    prefix = template(max_experiments=2, max_arms=2)
    assert [choose(f"{prefix}{n}", ["a"]) for n in range(4)] == ["a", "a", "quota", "quota"]
    lists = (["b"], ["c"], ["c", "a"], ["c"], ["b"])
    assert [choose(f"{prefix}0", arms) for arms in lists] == ["b", "quota", "a", "quota", "b"]
    wait_for(lambda: stored_arms(live, f"{prefix}0") == ["a", "b"])


def test_a_burst_is_served_up_to_the_quota_and_no_further(live, template):
    prefix = template(max_experiments=40)
    requests = [{"experiment": f"{prefix}{n}", "arms": ["a"]} for n in range(50)]
    reply = live.stack.http.post("/v1/select/batch", json={"requests": requests}).json()
    assert ["arm" in entry for entry in reply["decisions"]] == [True] * 40 + [False] * 10
    wait_for(lambda: stored_arms(live, f"{prefix}39"))


def test_a_select_brings_back_nothing_that_an_operator_took_away(live, template, choose):
    name = template() + "hats"
    choose(name, ["a", "b"])
    wait_for(lambda: stored_arms(live, name))
    live.operate(name, "disable", arm="b")
    wait_for(lambda: choose(name, ["b"]) == "no_live_arm")
    assert {choose(name, ["b", "c"]) for _ in range(20)} == {"c"}
    live.operate(name, "archive")
    wait_for(lambda: choose(name, ["d"]) == "archived")


def test_a_deleted_experiment_is_gone_at_once_and_its_name_can_be_used_again(live, template):
    name, http = template() + "bags", live.stack.http
    live.create(name)
    with live.client(refresh_s=3600) as client:
        poll = partial(client._policies._update_all, [client._policies._entry(name)])
        client.select(name)
        live.operate(name, "archive")
        http.delete(f"/v1/experiments/{name}").raise_for_status()
        for code in ("archived", "unknown_experiment"):
            poll()
            with pytest.raises(AdpickError) as raised:
                client.select(name)
            assert raised.value.code == code
        assert client.select(name, ["new"]).arm == "new"
        wait_for(lambda: stored_arms(live, name) == ["new"])
        live.operate(name, "archive")
        poll()
        with pytest.raises(AdpickError, match="archived"):
            client.select(name)
