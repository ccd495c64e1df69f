"""Counting simulated events with the arithmetic of the aggregator."""

from dataclasses import replace

import numpy as np

from selector.bandit.arrays import Encoded, Floats, Ints, Seeds
from selector.bandit.counts import bootstrap
from selector.bandit.counts.tally import CLICK, OutcomeCounts, Tally

_VALUE_SCALE = 1_000_000
_SHOWN, _CLICKS, _TOTALS = range(3)


class Counter:
    """Each batch is a period of one second. Only their order matters to the fit."""

    def __init__(self, arms: int, width: int, replicates: int) -> None:
        self._replicates = replicates
        self._periods = np.zeros((3, 1, arms))
        self._roots = np.zeros(arms)
        self._xx, self._xy = (
            np.zeros((arms, 1 + replicates, count), np.int64)
            for count in bootstrap.moment_count(width)
        )

    def show(self, arms: Ints, encoded: Encoded, seeds: Seeds, period: int = 0) -> None:
        """One impression a row."""
        missing = period + 1 - self._periods.shape[1]
        self._periods = np.pad(self._periods, [(0, 0), (0, missing), (0, 0)])
        np.add.at(self._periods[_SHOWN, period], arms, 1)
        self._add(self._xx, arms, bootstrap.impression_moments(encoded), seeds)

    def reward(
        self, arms: Ints, encoded: Encoded, rewards: Floats, seeds: Seeds, period: int = 0
    ) -> None:
        """Of impressions that have been shown. A reward other than zero is a click."""
        clicked = np.flatnonzero(rewards)
        if len(clicked):
            arms, rewards = arms[clicked], rewards[clicked]
            values = np.rint(rewards * _VALUE_SCALE).astype(np.int64)
            moments = bootstrap.reward_moments(encoded[clicked], values)
            self._add(self._xy, arms, moments, seeds[clicked])
            np.add.at(self._periods[_CLICKS, period], arms, 1)
            np.add.at(self._periods[_TOTALS, period], arms, rewards)
            np.add.at(self._roots, arms, np.sqrt(rewards.clip(0)))

    def _add(self, totals: Ints, arms: Ints, moments: Ints, seeds: Seeds) -> None:
        order = np.argsort(arms)
        present, firsts = np.unique(arms[order], return_index=True)
        bits = bootstrap.weights(seeds[order], self._replicates)
        totals[present] += bootstrap.weighted_sums(bits, moments[order], firsts)

    def tally(self, reward: str = CLICK) -> Tally:
        xx, xy = self._xx[None].astype(np.float64), self._xy[None] / _VALUE_SCALE
        shown, clicks, totals = self._periods[:, None]
        zero, none, sums = 0 * shown[:, 0], np.zeros(1), xy[..., 0]
        outcomes = {
            CLICK: OutcomeCounts(clicks, clicks, clicks[:, :, None], zero, zero, zero, 0 * sums),
            reward: OutcomeCounts(
                clicks, totals, totals[:, :, None], zero, zero, self._roots[None], sums
            ),
        }
        starts = np.arange(shown.shape[1])[None]
        tally = Tally(
            starts, starts + 1, shown, shown[:, :, None], zero, zero, 0 * shown, 0 * shown,
            xx[..., 0], outcomes, none, none, none,
        )  # fmt: skip
        return tally if xy.shape[-1] == 1 else replace(tally, xx=xx, xy=xy)
