"""What is wrong with the traffic of a batch of experiments. Each test runs when first read."""

from functools import cached_property

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.inference import anomalies
from selector.bandit.inference.evidence import Measure

_PATIENCE_S = 60  # For a click producer that is a little behind.
# Some late clicks and orphans are normal. Lost on one arm, this share is twice the usual tolerance.
_LOST_SHARE = 0.1
_LOST_EVENTS = 20


class Troubles:
    """Of the live arms: disabling an arm is one way to answer a warning about it."""

    def __init__(self, clicks: Measure, since_s: Floats, settled_s: Floats, watermark: float):
        self._measure, self._tally, live = clicks, clicks.tally, clicks.live[:, None]
        self._counts = self._tally.impressions * live, clicks.counts.totals * live
        window_s, ends_s = clicks.window_s, self._tally.ends_s
        self._closed = ends_s <= watermark - window_s
        self.mature_after_s = min(window_s, max(_PATIENCE_S, window_s / 4))
        self._mature = ends_s <= watermark - self.mature_after_s
        self._settled = ends_s <= settled_s[:, None]
        self._in_evidence = self._tally.starts_s >= since_s[:, None]

    @cached_property
    def hold(self) -> Flags:
        """Whether the counts cannot be trusted with a verdict."""
        return (self.silent_from >= 0) | self.surge.found | self.events_lost

    @cached_property
    def silent_from(self) -> Ints:
        measure = self._measure
        enough: float = anomalies.SILENT_CLICKS * max(measure.rules.forced_impressions, 1000)
        if measure.rules.reward != "click" and not _follows_clicks(measure):
            enough = np.inf  # It may well be sent no clicks at all.
        dispersion = (measure.dispersion * measure.live).max(axis=-1)
        return anomalies.silent_from(*self._counts, self._mature, dispersion, enough)

    @cached_property
    def surge(self) -> anomalies.Jump:
        return anomalies.surge(*self._counts, self._in_evidence)

    @cached_property
    def drop(self) -> anomalies.Jump:
        return anomalies.drop(*self._counts, self._mature & self._settled)

    @cached_property
    def tiring(self) -> Flags:
        impressions, clicks = (part * self._closed[..., None] for part in self._counts)
        return anomalies.tiring(impressions, clicks, self._measure.dispersion)

    @cached_property
    def events_lost(self) -> Flags:
        return (self._tally.lost >= _LOST_EVENTS) & (self._tally.lost_share >= _LOST_SHARE)


def _follows_clicks(measure: Measure) -> bool:
    rules = measure.rules
    return not any(o.name == rules.reward and o.after == "impression" for o in rules.outcomes)
