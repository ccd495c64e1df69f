"""Experiments that impressions create, and what deleting one leaves."""

from redis import Redis

from selector.kafka.topics import Topics
from tests.support.calls import act, counts
from tests.support.commands import adpick
from tests.support.topics import publish, read_topic
from tests.support.waiting import wait_for


def template(stack, name, **fields):
    body = {"match": f"{name}-*", **fields}
    stack.http.put(f"/v1/templates/{name}", json=body).raise_for_status()


def show(stack, pairs, first_id=0):
    """Each is clicked, and its click comes first. Returns once all are read."""
    topics, kafka = Topics(stack.settings), stack.settings.kafka
    events = [
        {"decision_id": f"{experiment}-{n}", "experiment": experiment, "arm": arm}
        for n, (experiment, arm) in enumerate(pairs, first_id)
    ]
    goal = accounting(stack)["read"] + 2 * len(events)
    publish(kafka, topics.clicks, [{"decision_id": each["decision_id"]} for each in events])
    publish(kafka, topics.impressions, events)
    wait_for(lambda: accounting(stack)["read"] >= goal)


def accounting(stack):
    return stack.http.get("/v1/accounting").json()


def expect(stack, name, **arms):
    wait_for(lambda: stack.http.get(f"/v1/experiments/{name}").is_success)
    wait_for(lambda: counts(stack.http, name) == {arm: (n, n) for arm, n in arms.items()})


def test_impressions_create_what_their_template_allows_and_none_is_lost(stack, name):
    template(stack, name)
    names = [f"{name}-{n}" for n in range(20)]
    show(stack, [(each, arm) for each in names for arm in "aab"])
    show(stack, [(each, "c") for each in names], first_id=100)
    for each in names:
        expect(stack, each, a=2, b=1, c=1)


def test_a_bad_arm_or_one_too_many_is_a_dead_letter_and_the_others_count(stack, name):
    template(stack, name, max_arms=2)
    show(stack, [(f"{name}-1", arm) for arm in ("bad\n", "a", "b", "c")])
    letters = read_topic(stack.settings.kafka, Topics(stack.settings).dead_letters)
    refused = [each for each in letters if each["message"].startswith(name)]
    assert [each["reason"] for each in refused] == ["unknown_arm"] * 2
    assert all("its template refused" in each["message"] for each in refused)
    assert sorted(counts(stack.http, f"{name}-1").values()) == [(1, 1)] * 2


def test_deletion_frees_the_rows_and_the_name_starts_from_nothing_even_in_a_rebuild(stack, name):
    def keys():
        with Redis.from_url(stack.settings.redis.get_secret_value()) as redis:
            return set(redis.keys(f"{{{stack.settings.prefix}:*}}:counts:*"))

    template(stack, name)
    before, campaign = keys(), f"{name}-1"
    show(stack, [(campaign, "a")] * 30)
    expect(stack, campaign, a=30)
    assert keys() > before
    act(stack.http, campaign, "archive").raise_for_status()
    stack.http.delete(f"/v1/experiments/{campaign}").raise_for_status()
    wait_for(lambda: keys() == before)

    show(stack, [(campaign, "a")] * 3, first_id=100)
    expect(stack, campaign, a=3)
    counted = keys()
    adpick(stack.settings, "rebuild", "--all")
    expect(stack, campaign, a=3)
    assert keys() == counted
