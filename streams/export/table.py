"""The log's columns, from what the join counted and what each impression's record says."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from selector.bandit.counts.tally import CLICK, VALUE
from selector.events.schema import Impression
from selector.experiments.experiment import Experiment
from selector.policy.traces import SEPARATOR, read_trace
from selector.store.counts.rows import HOLDOUT, VALUE_SCALE, Rows, positions


def table(
    experiment: Experiment, rows: Rows, events: Sequence[Impression], now_s: float
) -> pa.Table:
    names = experiment.options.outcome_names
    totals = dict(zip(names, rows["totals"].T / VALUE_SCALE, strict=True))
    clicks, values = totals.pop(CLICK), totals.pop(VALUE)
    columns: dict[str, Any] = {
        "ts": pa.array(rows["ts"], pa.timestamp("ms", "UTC")),
        "decision_id": _texts([each.decision_id for each in events]),
        "arm": _texts([each.arm for each in events]),
        "probability": pa.array([each.probability for each in events], pa.float64()),
        "click": clicks.astype(np.int64),
        "value": values,
        **{f"outcome.{name}": total for name, total in totals.items()},
        "unit": _texts([each.unit for each in events]),
        "stratum": _texts([each.stratum for each in events]),
        "bid": pa.array([each.bid for each in events], pa.float64()),
        "restricted": np.array([_restricted(each) for each in events], np.int8),
        "held_out": (positions(rows) == HOLDOUT).astype(np.int8),
        "open": (rows["ts"] + _open_ms(experiment, clicks) > now_s * 1000).astype(np.int8),
        "context": _texts([e.context and msgspec.json.encode(e.context).decode() for e in events]),
    }
    return pa.table(columns)


def _texts(values: list[Any]) -> Any:
    return pa.array([str(each) if each or each == 0 else None for each in values], pa.string())


def _restricted(event: Impression) -> bool:
    if event.restricted is not None:
        return event.restricted
    _, separator, text = str(event.decision_id).rpartition(SEPARATOR)
    return bool(separator and (trace := read_trace(text)) and trace.restricted)


def _open_ms(experiment: Experiment, clicks: Any) -> Any:
    """How long after the impression a click or an outcome may still come."""
    options = experiment.options
    after_click_s = max(map(options.closes_after_s, options.outcome_names))
    return 1000 * np.where(clicks, after_click_s, options.click_window_s)
