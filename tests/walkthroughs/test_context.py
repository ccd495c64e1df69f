"""The example of docs/context.md, through HTTP, Kafka and Redis."""

from types import SimpleNamespace

import numpy as np

from tests.client.test_examples import examples, run
from tests.support import calls
from tests.support.programs import program
from tests.support.waiting import wait_for

BEST = {"phone": "short", "desktop": "long"}


def select(http, contexts, **fields):
    requests = [{"experiment": "banner", "context": context, **fields} for context in contexts]
    reply = http.post("/v1/select/batch", json={"requests": requests})
    return reply.raise_for_status().json()["decisions"]


def show_ads(http, rng, count):
    """The best arm of a device is clicked four times as often as the other."""
    contexts = [{"device": device, "hour": rng.uniform(0, 24)} for device in [*BEST] * (count // 2)]
    shown = select(http, contexts)
    rates = [0.2 if each["arm"] == BEST[each["context"]["device"]] else 0.05 for each in shown]
    clicks = [
        {"decision_id": shown[n]["decision_id"]} for n in np.flatnonzero(rng.random(count) < rates)
    ]
    http.post("/v1/events", json={"impressions": shown, "clicks": clicks}).raise_for_status()
    return len(clicks)


def test_a_contextual_experiment_learns_serves_and_reports_an_arm_for_each_segment(stack):
    program("curl")
    live, http = SimpleNamespace(stack=stack, url=stack.server.url, grpc=""), stack.http
    create, ask = examples("context.md")[:2]
    run(live, *create)
    rng = np.random.default_rng(0)
    clicks = sum(show_ads(http, rng, 1000) for _ in range(6))
    wait_for(lambda: np.sum([*calls.counts(http, "banner").values()], 0).tolist() == [6000, clicks])

    report = calls.report(http, "banner")
    found = {each["category"]: (each["best"], each["impressions"]) for each in report["segments"]}
    assert found == {"phone": ("short", 3000), "desktop": ("long", 3000), "tablet": (None, 0)}
    assert (report["state"], report["winner"]) == ("running", None)

    def favoured(device):
        [decision] = select(http, [{"device": device, "hour": 12}])
        return decision["arm"] == BEST[device] and 0.9 < decision["probability"] < 1

    wait_for(lambda: all(map(favoured, BEST)))
    wait_for(lambda: run(live, *ask) == "short\n")
    [only] = select(http, [{"device": "phone"}], arms=["long"])
    assert (only["arm"], only["probability"]) == ("long", 1)
    odd = select(http, [None, {}, {"device": "fridge", "hour": "noon"}])
    assert all(each["arm"] in BEST.values() for each in odd)
