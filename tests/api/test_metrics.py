from prometheus_client.parser import text_string_to_metric_families

from selector.api.messages import Health
from selector.api.metrics import ServerMetrics, StateCollector

STATE = StateCollector(Health(True, 0, None, None, None), {}, {}, [])


def decisions(metrics, allows):
    metrics.flush()
    return {
        sample.labels["experiment"]: sample.value
        for family in text_string_to_metric_families(metrics.exposition(STATE, allows).decode())
        for sample in family.samples
        if sample.name == "adpick_decisions_total"
    }


def test_decisions_have_a_bounded_number_of_series_that_still_add_up():
    metrics = ServerMetrics()
    metrics.decisions.update({f"camp-{n}": 2 for n in range(5000)})
    found = decisions(metrics, lambda _: True)
    assert (len(found), sum(found.values()), found["camp-0"]) == (1001, 10_000, 2)


def test_metrics_name_no_experiment_outside_the_scope():
    metrics = ServerMetrics()
    metrics.decisions.update(ours=1, theirs=1)
    assert decisions(metrics, "ours".__eq__) == {"ours": 1}
