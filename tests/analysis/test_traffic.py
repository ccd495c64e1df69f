from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from msgspec.structs import replace

from selector.analysis.report import assess
from selector.experiments.experiment import Verdict
from selector.policy.document import traffic_shares
from tests.support.tallies import START, experiment_of, tally_of

NOW = START + 100
CONTROLS = [
    {},
    {"pinned": "b"},
    {"archived": True},
    {"paused_shares": {"a": 0.3, "b": 0.7}},
    {"verdict": Verdict(winner="b", reason="pbest", at=START)},
    {"verdict": Verdict(winner="b", reason="pbest", at=START, promoted=False)},
]
LAST_ARMS = [{}, {"retired": True}, {"disabled": True}, {"max_share": 0.1}, {"ramp_s": 1000}]


def stacked(parts):
    first = parts[0]
    if is_dataclass(first):
        return type(first)(*(stacked([getattr(p, f.name) for p in parts]) for f in fields(first)))
    if isinstance(first, dict):
        return {name: stacked([part[name] for part in parts]) for name in first}
    return None if first is None else np.concatenate(parts)


@pytest.mark.parametrize(
    "options", [{}, {"floor": 0.05}, {"policy": "epsilon-greedy"}, {"policy": "beta"}]
)
def test_a_batchs_traffic_is_what_each_ones_policy_document_gives(options):
    rng, plain = np.random.default_rng(0), experiment_of(4, **options)
    experiments = [
        replace(plain, arms=(*plain.arms[:3], replace(plain.arms[3], **arm)), **control)
        for control in CONTROLS
        for arm in LAST_ARMS * 3
    ]
    shown = rng.choice([0, 50, 40_000, 40_000], (len(experiments), 4))  # Some are measuring.
    tally = stacked([tally_of(each, rng.binomial(each, 0.02)) for each in shown])
    for experiment, found in zip(
        experiments, assess(experiments, tally, None, NOW, NOW), strict=True
    ):
        shares = {arm.name: arm.probability for arm in found.report.arms}
        assert shares == pytest.approx(traffic_shares(experiment, found.belief, NOW), abs=1e-12)
