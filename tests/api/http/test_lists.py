"""The list of experiments, and what metrics say of it."""

import re
import time
import uuid

import httpx
import pytest

from selector.local.adpick import Server
from tests.support.calls import act, feed, metric, refusal, report
from tests.support.waiting import wait_for


def page(http, **query):
    return http.get("/v1/experiments", params={"limit": 50} | query).raise_for_status().json()


@pytest.fixture(scope="module")
def family(stack):
    """The names of five experiments. The first is archived and the last has a verdict waiting."""
    http, stem = stack.http, f"Café-{uuid.uuid4().hex[:8]}"
    names = [f"{stem}-{n}" for n in range(5)]
    options = {"on_verdict": "alert", "min_duration_s": 0, "click_window_s": 1}
    for name in names:
        spec = {"arms": ["a", "b"], "practical_difference": 0.01, **options}
        http.put(f"/v1/experiments/{name}", json=spec).raise_for_status()
    act(http, names[0], "archive").raise_for_status()
    feed(http, names[-1], ts=time.time(), a=(1000, 20), b=(1000, 300))
    wait_for(lambda: page(http, q=stem, attention="true")["total"])
    return names


def test_pages_put_attention_first_and_the_archived_last(http, family):
    seen, query = [], {"q": f" cafe{family[0][4:-2]} ", "limit": 2, "cursor": ""}
    while query["cursor"] is not None:
        found = page(http, **query)
        assert found["total"] == 5 and found["counts"]["kinds"]["verdict_waiting"] >= 1
        seen, query["cursor"] = seen + found["experiments"], found["next"]
    assert [each["name"] for each in seen] == [family[-1], *family[1:-1], family[0]]
    assert (seen[0]["attention"], seen[0]["verdict_for"]) == (["verdict_waiting"], "b")
    assert page(http, q=query["q"], state="archived")["experiments"] == seen[-1:]


def test_the_list_has_the_figures_of_the_page_once_traffic_stops(http, name):
    feed(http, name, ts=time.time(), a=(300, 20), b=(300, 30), c=(300, 25))
    fields = ("state", "impressions", "clicks", "leader", "lift", "days_to_verdict")

    def agree():
        [row], whole = page(http, q=name)["experiments"], report(http, name)
        return [row[each] for each in fields] == [whole[each] for each in fields] and [
            arm["pbest"] for arm in row["arms"]
        ] == pytest.approx([arm["pbest"] for arm in whole["arms"]])

    wait_for(agree)


def test_without_a_limit_it_lists_whole_reports_by_name_and_compresses_them(http, family):
    reply = http.get("/v1/experiments", params={"q": family[0][:-2]})
    assert reply.headers["content-encoding"] == "gzip"
    assert list(reply.json()) == ["experiments"]
    assert [each["name"] for each in reply.json()["experiments"]] == family
    assert reply.json()["experiments"][1] == report(http, family[1])


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=501", "limit=x", "state=won", "kind=x", "limit=1&cursor=!"]
)
def test_a_bad_query_is_refused(http, query):
    assert refusal(http.get(f"/v1/experiments?{query}"))[0] == 400


def test_metrics_count_what_needs_attention_and_name_it(http, family):
    assert metric(http, "adpick_experiments_attention", kind="verdict_waiting") >= 1
    assert metric(http, "adpick_experiments_attention", kind="judge_failed") == 0
    assert metric(http, "adpick_attention", experiment=family[-1], kind="verdict_waiting") == 1
    assert metric(http, "adpick_pbest", experiment=family[-1], arm="b") > 0.99
    assert metric(http, "adpick_pbest", experiment=family[0], arm="b") is None


def test_a_token_sees_only_its_scope_in_lists_counts_and_metrics(stack, family, name, tmp_path):
    tokens = tmp_path / "tokens.toml"
    scope = f"{family[0][:-1]}*"
    tokens.write_text(f'[tokens.team]\ntoken = "t"\nrole = "viewer"\nexperiments = "{scope}"')
    with (
        Server(stack.settings, tmp_path, env={"ADPICK_TOKENS_FILE": str(tokens)}) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
    ):
        assert "experiment=" not in http.get("/metrics").raise_for_status().text
        assert metric(http, "adpick_experiments_attention", kind="verdict_waiting") >= 1
        http.headers["authorization"] = "Bearer t"
        found, whole = page(http), http.get("/v1/experiments").json()
        assert (found["total"], found["counts"]["experiments"]) == (5, 5)
        assert [each["name"] for each in whole["experiments"]] == family
        assert not page(http, q=name)["total"]
        assert set(re.findall('experiment="(.*?)"', http.get("/metrics").text)) == set(family[1:])
