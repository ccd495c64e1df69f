from typing import NamedTuple

from selector.analysis.batches import in_batches
from tests.support.tallies import experiment_of


class Stored(NamedTuple):
    label: str
    size: int = 100


def together(_, batch):
    if any(each.label == "!" for each in batch):
        raise OverflowError
    return ["".join(each.label for each in batch)] * len(batch)


def test_a_batch_has_one_shape_and_like_sizes():
    experiments = [experiment_of(2), experiment_of(3), experiment_of(2), experiment_of(2)]
    stored = [Stored("a"), Stored("b"), Stored("c", 9000), Stored("d", 10**7)]
    assert in_batches(experiments, stored, together) == ["ac", "b", "ac", "d"]


def test_one_failure_costs_only_its_own_result():
    *sound, failure = in_batches([experiment_of(2)] * 4, list(map(Stored, "abc!")), together)
    assert sound == ["ab", "ab", "c"] and isinstance(failure, OverflowError)
