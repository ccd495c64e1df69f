"""What encoding needs to know of each experiment."""

import math
from collections.abc import Iterable
from functools import cached_property

from xxhash import xxh3_64_intdigest

from selector.bandit.contextual import features
from selector.bandit.rules import Rules
from selector.experiments.experiment import Experiment
from selector.policy.traces import arm_tag
from selector.store.counts.rows import ARM_BITS
from streams.blocks import window_ms


class Entry:
    """Computed once for each revision."""

    def __init__(self, experiment: Experiment) -> None:
        self.name, self.options = experiment.name, experiment.options
        self.seed = xxh3_64_intdigest(experiment.name.encode())
        self.window_ms, self.width = window_ms(experiment), features.width(self.options.features)
        self.holdout = self.options.holdout
        first = experiment.number << ARM_BITS
        live = max(sum(arm.live for arm in experiment.arms), 1)
        # From the low bits up: the key that counts are stored under, the check in the arm's traces,
        # and the number of live arms.
        self.arms: dict[str | int, int] = {
            arm.name: first | position | (arm_tag(self.name, arm.name) & 0xFFFF) << 32 | live << 48
            for position, arm in enumerate(experiment.arms)
        }
        # Of arms that took a retired one's position. What is older would be taken for that one's.
        self.since_ms = {
            self.arms[arm.name]: math.ceil(arm.since) * 1000 for arm in experiment.arms if arm.since
        } or None

    @cached_property
    def rivals(self) -> dict[int, int]:
        """Positions by tag."""
        return {arm_tag(self.name, str(arm)): position for position, arm in enumerate(self.arms)}

    @cached_property
    def known_at_once(self) -> frozenset[str]:
        """The outcomes that an impression may carry."""
        return frozenset(each.name for each in self.options.outcomes if each.after == "impression")


class Catalog(dict[str | int, Entry]):
    """Experiments by name. An entry is made when it is first asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._experiments: dict[str | int, Experiment] = {}
        self.longest_window_ms = 0

    def __missing__(self, name: str | int) -> Entry:
        self[name] = entry = Entry(self._experiments[name])
        return entry

    @property
    def unknown_window_ms(self) -> int:
        """The click window that an unknown experiment is taken to have."""
        return max(self.longest_window_ms, round(Rules().click_window_s * 1000))

    def find(self, name: str) -> Entry | None:
        return self[name] if name in self._experiments else None

    def learn(self, experiments: Iterable[Experiment]) -> None:
        for experiment in experiments:
            self.pop(experiment.name, None)
            if experiment.deleted:
                self._experiments.pop(experiment.name, None)
                continue
            self._experiments[experiment.name] = experiment
            self.longest_window_ms = max(self.longest_window_ms, window_ms(experiment))
