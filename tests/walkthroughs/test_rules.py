"""The Prometheus rules in deploy/, against promtool and against the real metrics pages."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import program
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy" / "alerts.yml"
MANUAL = ROOT / "docs" / "operations.md"
NAMES = re.findall(r"- alert: (\w+)", RULES.read_text())

# Half an hour, a sample a minute, in promtool's notation: first value + step x count.
HEALTHY = {
    'up{job="adpick-server"}': "1x30",
    "adpick_ready": "1x30",
    "adpick_redis_up": "1x30",
    "adpick_snapshot_age_seconds": "0.02x30",
    "adpick_pipeline_lag_seconds": "1x30",
    "adpick_evaluator_lag_seconds": "1x30",
    'adpick_experiments_attention{kind="guardrail"}': "0x30",
    'adpick_experiments_attention{kind="tiring_arm"}': "1x30",
    "adpick_worker_healthy": "1x30",
    'adpick_worker_healthy{instance="other"}': "1x30",
    "adpick_decisions_total": "0+100000x30",
    'adpick_errors_total{code="internal"}': "0x20 1x9",
    'adpick_errors_total{code="unauthorized"}': "0+100x30",
    'adpick_select_seconds_bucket{route="select",le="0.005"}': "0+99500x30",
    'adpick_select_seconds_bucket{route="select",le="0.01"}': "0+100000x30",
    'adpick_select_seconds_bucket{route="select",le="+Inf"}': "0+100000x30",
    'adpick_events_total{outcome="counted"}': "0+100000x30",
    'adpick_events_total{outcome="rejected"}': "0+500x30",
    'adpick_events_total{outcome="orphan"}': "0+50x30",
}
NEVER = "_x30"
ATTENTION = {
    "AdpickVerdictWaiting": "verdict_waiting",
    "AdpickVerdictReopened": "reopened",
    "AdpickGuardrailBreached": "guardrail",
    "AdpickEvaluationFailed": "judge_failed",
}


def needing(kind, named, total):
    """What each of two servers reports."""
    series = {}
    for labels in (f'kind="{kind}"', f'kind="{kind}",instance="other"'):
        series[f"adpick_experiments_attention{{{labels}}}"] = f"{total}x30"
        series |= {f'adpick_attention{{{labels},experiment="{n}"}}': "1x30" for n in range(named)}
    return series


INCIDENTS = [
    ([], {}),
    ([], {"adpick_ready": "1x19 0 1x9", "adpick_worker_healthy": "1x28 0 0"}),
    ([], {name: "0x30" for name in HEALTHY if re.search("_total|_bucket", name)}),
    (["AdpickNoServer"], {"adpick_ready": "0x30"}),
    (["AdpickNoServer"], {"adpick_ready": NEVER}),
    (["AdpickProcessDown"], {'up{job="adpick-server"}': "0x30"}),
    (["AdpickRedisDown"], {"adpick_redis_up": "0x30"}),
    (["AdpickSnapshotStale"], {"adpick_snapshot_age_seconds": "0+60x30"}),
    (["AdpickServerErrors"], {'adpick_errors_total{code="internal"}': "0+1x30"}),
    (["AdpickRequestsRefused"], {'adpick_errors_total{code="unauthorized"}': "0+2000x30"}),
    (["AdpickRequestsRefused"], {"adpick_decisions_total": NEVER}),
    (["AdpickSelectSlow"], {'adpick_select_seconds_bucket{route="select",le="0.005"}': "0x30"}),
    (["AdpickWorkerStalled"], {"adpick_worker_healthy": "0x30"}),
    (["AdpickNoWorker"], {name: NEVER for name in HEALTHY if "worker" in name}),
    (["AdpickCountingBehind"], {"adpick_pipeline_lag_seconds": "0+10x30"}),
    (["AdpickNothingCounted"], {name: "7x30" for name in HEALTHY if "events" in name}),
    (["AdpickDeadLetters"], {'adpick_events_total{outcome="rejected"}': "0+2000x30"}),
    (["AdpickEventsLost"], {'adpick_events_total{outcome="orphan"}': "0+200x30"}),
    (["AdpickEvaluationBehind"], {"adpick_evaluator_lag_seconds": "0+10x30"}),
    *(
        ([rule] * alerts, needing(kind, named, total))
        for rule, kind in ATTENTION.items()
        for named, total, alerts in [(2, 2, 2), (2, 9, 3), (0, 9, 1)]
    ),
]


def promtool(*args):
    done = subprocess.run([program("promtool"), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def unit_test(firing, changed):
    expected = [
        {"labels": f'{{alertname="{name}"}}', "value": count}
        for name, count in Counter(firing).items()
    ]
    return {
        "interval": "1m",
        "input_series": [{"series": s, "values": v} for s, v in (HEALTHY | changed).items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "30m",
                "exp_samples": expected,
            }
        ],
    }


def samples(url):
    page = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
    return [each for family in text_string_to_metric_families(page) for each in family.samples]


def test_promtool_accepts_the_rules():
    promtool("check", "rules", RULES)


def test_each_incident_fires_its_rule_and_no_other(tmp_path):
    assert {name for firing, _ in INCIDENTS for name in firing} == set(NAMES)
    path = tmp_path / "tests.yml"
    tests = [unit_test(*incident) for incident in INCIDENTS]
    path.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", path)


def test_every_series_that_a_rule_or_the_manual_names_is_exported(team, stack):
    team.apply(arms=["a", "b"])
    team.show(team.select(100), {"a": 0.1, "b": 0.1})
    wait_for(lambda: "adpick_pbest" in {each.name for each in samples(stack.server.url)})
    exported = samples(stack.server.url) + samples(stack.worker.url)

    text = RULES.read_text() + MANUAL.read_text()
    named = re.findall(r'(adpick_\w+)(?:\{(\w+)=~?"([^"]*)"\})?', text)
    assert len(named) > len(NAMES)
    # It has series only while something is wrong, and tests/deploy sees one.
    named = [each for each in named if each[0] != "adpick_attention"]
    for name, label, pattern in named:
        values = [each.labels.get(label, "") for each in exported if each.name == name]
        assert any(re.fullmatch(pattern, value) for value in values), (name, label, pattern)


def test_the_workers_metrics_follow_the_events(team, stack):
    def counted():
        return next(
            each.value
            for each in samples(stack.worker.url)
            if (each.name, each.labels) == ("adpick_worker_events_total", {"outcome": "counted"})
        )

    team.apply(arms=["a"])
    before = counted()
    team.show(team.select(100), {"a": 0.1})
    wait_for(lambda: counted() == before + 110)


def test_the_manual_says_what_to_do_on_each_rule():
    assert re.findall(r"^\| `(Adpick\w+)` \|", MANUAL.read_text(), re.MULTILINE) == NAMES
