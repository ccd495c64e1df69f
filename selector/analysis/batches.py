"""Deciding many experiments in as few batches as their shapes allow."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from selector.analysis.learning import batch_key
from selector.experiments.experiment import Experiment

_SMALL_BYTES = 65_536  # Of stored counts. Below this, padding costs less than another batch.


class Counts(Protocol):
    @property
    def size(self) -> int: ...


def in_batches[C: Counts, T](
    experiments: Sequence[Experiment],
    counts: Sequence[C],
    compute: Callable[[Sequence[Experiment], Sequence[C]], Sequence[T]],
) -> list[T | Exception]:
    """Each experiment's result, or its error: a batch that fails is tried again in halves.

    A batch has one batch key. It is padded to its largest member, so its sizes are within 4×.
    """
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for place, (experiment, stored) in enumerate(zip(experiments, counts, strict=True)):
        scale = ((stored.size // _SMALL_BYTES).bit_length() + 1) // 2
        groups[batch_key(experiment), scale].append(place)
    results: dict[int, T | Exception] = {}
    batches = list(groups.values())
    for batch in batches:
        try:
            found = compute([experiments[n] for n in batch], [counts[n] for n in batch])
            results.update(zip(batch, found, strict=True))
        except Exception as error:
            if half := len(batch) // 2:
                batches += batch[:half], batch[half:]
            else:
                results[batch[0]] = error
    return [results[place] for place in range(len(experiments))]
