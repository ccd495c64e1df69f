"""What the join needs to know of the experiments, looked up for many impressions at once."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from selector.bandit.arrays import Flags, Ints
from selector.bandit.counts.tally import VALUE
from selector.bandit.rules import BUILT_IN
from selector.experiments.experiment import Experiment, Options
from selector.store.counts.rows import ARM_BITS, Rows, members
from streams.blocks import hash_name, window_ms

DELETED = -1  # Stands for the click window of an experiment that is no more.


class OutcomeRules(NamedTuple):
    numbers: Ints  # Positions in `outcome_names`. 0 if the experiment has no such outcome.
    after_click: Flags
    windows_ms: Ints


class Definitions:
    def __init__(self, experiments: Mapping[int, Experiment]) -> None:
        self._experiments = experiments
        self._windows_ms = np.zeros(2 ** (32 - ARM_BITS), np.int64)  # 0 until it is looked up.

    def forget(self, number: int) -> None:
        """A click window never changes, but a deleted experiment's number is given out again."""
        self._windows_ms[number] = 0

    def click_windows_ms(self, impressions: Rows) -> Ints:
        numbers = members(impressions)
        if not (windows := self._windows_ms[numbers]).all():
            for number in np.unique(numbers[windows == 0]).tolist():
                experiment = self._experiments.get(number)
                self._windows_ms[number] = window_ms(experiment) if experiment else DELETED
            windows = self._windows_ms[numbers]
        return windows

    def of_clicks(self, impressions: Rows) -> tuple[Flags, Ints]:
        """Whether the reward is the click's value, and the longest window after the click, or 0."""
        valued, windows_ms = self._each(members(impressions) << 32, _click_rules, 2)
        return valued > 0, windows_ms

    def of_outcomes(self, impressions: Rows, names: Ints) -> OutcomeRules:
        keys = members(impressions) << 32 | names
        numbers, after_click, windows_ms = self._each(keys, _outcome_rules, 3)
        return OutcomeRules(numbers, after_click > 0, windows_ms)

    def _each(
        self, keys: Ints, rules: Callable[[Options, int], tuple[int, ...]], size: int
    ) -> Ints:
        """[size, n]. A key is an experiment's number, and in its low half the hash of a name."""
        unique, inverse = np.unique(keys, return_inverse=True)
        found = [
            rules(experiment.options, key & 0xFFFF_FFFF)
            if (experiment := self._experiments.get(key >> 32))
            else (0,) * size
            for key in unique.tolist()
        ]
        return np.array(found, np.int64).reshape(-1, size)[inverse].T


def _click_rules(options: Options, _: int) -> tuple[int, int]:
    windows_s = [options.window_s(each) for each in options.outcomes if each.after == "click"]
    return options.reward == VALUE, round(1000 * max(windows_s)) if windows_s else 0


def _outcome_rules(options: Options, name: int) -> tuple[int, int, int]:
    for number, outcome in enumerate(options.outcomes, len(BUILT_IN)):
        if hash_name(outcome.name) == name:
            return number, outcome.after == "click", round(1000 * options.window_s(outcome))
    return 0, 0, 0
