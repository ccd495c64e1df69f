"""A measured figure, and the target that it is held to."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self):
        return float(statistics.median(self.samples))

    @property
    def met(self):
        if self.at_least is not None:
            return self.median >= self.at_least
        return None if self.at_most is None else self.median <= self.at_most

    def summary(self):
        samples = [float(sample) for sample in self.samples]
        return vars(self) | {"samples": samples, "median": self.median, "met": self.met}


def ratio(name, ours, theirs, **target):
    """Of the medians."""
    return Figure(name, "×", [ours.median / theirs.median], **target)


def in_turn(rounds, measures):
    """Each measure's samples. They alternate, so that a slow spell falls on all alike."""
    samples = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].append(measure())
    return samples


def check(done, fault):
    """A figure means nothing if the work was not done."""
    if not done:
        raise RuntimeError(fault)
