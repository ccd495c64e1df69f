"""`doctor --sample` fails where a worker would reject, and names a path that matches nothing."""

import json
import time
from types import SimpleNamespace

import pytest

from selector.bandit.rules import Outcome
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.kafka.readers import Readers
from selector.ops.doctor.sample import check_sample
from selector.settings import Settings
from streams.sample import Sampler

SPEC = Spec(arms=["a"], outcomes=(Outcome(name="sale", after="click"),))


def findings(mapping="", defined=True, outcome="sale", shift_s=0):
    now = time.time()
    settings = Settings(impressions_map=f"experiment='home',arm=model,{mapping}")
    shown = {"model": "a", "user": {"id": 5}, "ts": now + shift_s, "day": "02/01/2027"}
    sampler = Sampler(settings, Readers(settings))
    for kind, fields in {
        "impressions": shown,
        "clicks": {},
        "outcomes": {"outcome": outcome},
    }.items():
        values = [json.dumps(fields | {"decision_id": n}).encode() for n in range(5)]
        place = {"topic": f"adpick.{kind}", "timestamp": round(now * 1000)}
        sampler.add([SimpleNamespace(value=value, **place) for value in values])
    known = {"home": apply_spec(None, "home", SPEC, now, set())} if defined else {}
    return {each.check: each for each in check_sample(sampler.finish(known))}


def test_a_right_mapping_passes_every_check():
    found = findings("unit=user.id,bid=none")
    assert {each.status for each in found.values()} == {"ok"}
    assert "100.0% parse: 5 impressions, 5 clicks, 5 outcomes" in found["parse"].detail
    assert found["outcomes"].detail.startswith("100.0%")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"mapping": "arm=typo"}, "no arm at typo"),
        ({"mapping": "arm='typo'"}, "has no arm 'typo'"),
        ({"mapping": "ts=day"}, "neither an epoch time nor RFC 3339"),
        ({"shift_s": 7200}, "in the future"),
        ({"shift_s": 7200, "defined": False}, "in the future"),
        ({"shift_s": -7200}, "5 impressions are late"),
        ({"outcome": "sael"}, "no outcome of this name"),
    ],
)
def test_what_a_worker_would_not_count_fails_with_its_cause(fault, cause):
    found = findings(**fault)["parse"]
    assert found.status == "fail" and cause in found.detail


def test_an_optional_path_that_matches_nothing_is_named():
    found = findings("unit=usr.id,context.user=user.id")["mapping"]
    assert (found.status, found.detail) == ("warn", "no sampled event has impressions: unit=usr.id")


def test_an_experiment_that_is_still_to_be_created_only_warns():
    found = findings(defined=False)
    assert (found["parse"].status, found["experiments"].status) == ("ok", "warn")
