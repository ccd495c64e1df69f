"""What an operator should know about an experiment's traffic, in words."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from selector.analysis.learning import live_arms
from selector.analysis.report.schema import Warning
from selector.bandit.arrays import Floats
from selector.bandit.counts.tally import Tally
from selector.bandit.inference import anomalies
from selector.bandit.inference.estimate import Estimate
from selector.bandit.inference.opening import as_one_period
from selector.bandit.matching import floor_for
from selector.experiments.experiment import Experiment

HOLD_THE_VERDICT = ("click_silence", "click_surge")
_PATIENCE_S = 60
_SETTLING_S = 30
_RECENT_PERIODS = 128


def find_warnings(experiment: Experiment, known: Estimate, watermark: float) -> list[Warning]:
    if experiment.archived or not len(known.tally.starts):
        return []
    traffic = _Traffic(experiment, known, watermark)
    return [*traffic.silence(), *traffic.surge(), *traffic.tiring(), *traffic.mismatch()]


def _in_time_order(experiment: Experiment, known: Estimate) -> Tally:
    """An arm that runs alone after a verdict or a pin is live traffic, not more of a sorted log."""
    tally, count = known.tally, known.opening
    if experiment.verdict or experiment.pinned is not None:
        since = experiment.verdict.at if experiment.verdict else experiment.changed_at
        count = min(count, int(np.searchsorted(tally.starts, since)))
    return as_one_period(tally, count)


class _Traffic:
    """The live arms' counts. Disabling an arm is one way to answer a warning about it."""

    def __init__(self, experiment: Experiment, known: Estimate, watermark: float) -> None:
        self.experiment, self.watermark = experiment, watermark
        self.tally = _in_time_order(experiment, known)
        self.live = live_arms(experiment)
        self.arms = [arm for arm in experiment.arms if arm.live]
        self.impressions = self.tally.impressions[:, self.live].astype(np.float64)
        self.clicks = self.tally.clicks[:, self.live].astype(np.float64)
        self.dispersion = known.click_dispersion[self.live]

    def silence(self) -> Iterator[Warning]:
        options = self.experiment.options
        window_s = options.click_window_s
        mature = self._older_than(min(window_s, max(_PATIENCE_S, window_s / 4)))
        if self.clicks.any():
            dispersion = float(self.dispersion.max())
            first = anomalies.silent_from(self.impressions, self.clicks, mature, dispersion)
        else:
            enough = anomalies.SILENT_CLICKS * max(options.forced_impressions, 1000)
            first = 0 if self.impressions[:mature].sum() > enough else None
        if first is not None:
            yield Warning(
                "click_silence",
                None,
                f"No impression since {_time(self.tally.starts[first])} has been clicked, which is "
                "very unlikely. Check that clicks reach their topic with the right decision_id.",
            )

    def surge(self) -> Iterator[Warning]:
        if surge := anomalies.surge(self.impressions, self.clicks):
            name = None if surge.arm is None else self.arms[surge.arm].name
            whose = "the traffic" if name is None else repr(name)
            start, end = self.tally.starts[surge.first], self.tally.ends[surge.last]
            yield Warning(
                "click_surge",
                name,
                f"From {_time(start)} to {_time(end)}, {whose} was clicked "
                f"{surge.factor:.0f} times as often as before. If a bot did that, exclude it.",
            )

    def tiring(self) -> Iterator[Warning]:
        if self.experiment.options.features:
            return  # An arm's rate also falls when it comes to specialise in a hard segment.
        closed = self._older_than(self.experiment.options.click_window_s)
        tired = anomalies.tiring(self.impressions[:closed], self.clicks[:closed], self.dispersion)
        for row in np.flatnonzero(tired):
            name = self.arms[row].name
            yield Warning(
                "tiring_arm",
                name,
                f"The click rate of {name} has fallen, and by more than the other arms'. "
                "Replace it, or set half_life_s so that its old clicks fade.",
            )

    def mismatch(self) -> Iterator[Warning]:
        for arm, ratio in zip(self.arms, self._served_ratios().tolist(), strict=False):
            if ratio != 1:
                yield Warning(
                    "traffic_mismatch",
                    arm.name,
                    f"Next to the busiest arm, {arm.name} has {ratio:.0%} of the impressions that "
                    "its probabilities call for. Look for lost or relabelled impressions.",
                )

    def _served_ratios(self) -> Floats:
        """Only periods in which every live arm had a chance at every request can be compared."""
        experiment, tally = self.experiment, self.tally
        promoted = experiment.verdict is not None and experiment.verdict.promoted
        held = experiment.pinned is not None or experiment.paused_shares is not None
        if promoted or held or experiment.options.mode == "observe":
            return np.ones(0)
        first = int(np.searchsorted(tally.starts, self._settled_at()))
        recent = slice(max(first, len(tally.ends) - _RECENT_PERIODS), None)
        inverse = tally.inverse_p[recent][:, self.live]
        if not inverse.any():
            return np.ones(0)
        floor = floor_for(experiment.options.floor, len(self.arms))
        least = np.minimum(floor, [arm.max_share for arm in self.arms])
        squared = tally.inverse_p_squared[recent][:, self.live]
        return anomalies.mismatches(inverse, squared, least, self._visits())

    def _settled_at(self) -> float:
        """When the last change or ramp had shown in the impressions."""
        changes = [arm.added_at + arm.ramp_s for arm in self.arms if arm.ramp_s]
        if self.experiment.revision > 1:
            changes.append(self.experiment.changed_at)
        return max(changes, default=-np.inf) + _SETTLING_S

    def _visits(self) -> float:
        """Sticky units come back to the same arm, which makes the split that much noisier."""
        if not self.experiment.options.sticky:
            return 1
        counts = self.tally.counts.astype(np.float64)
        squares = ((2 * counts[:, 1:] - counts[:, :1]) ** 2).mean(axis=1)
        return max(float(squares.sum() / (counts[:, 0].sum() + 1)), 1)

    def _older_than(self, age_s: float) -> int:
        return int(np.searchsorted(self.tally.ends, self.watermark - age_s, side="right"))


def _time(epoch_s: float) -> str:
    return datetime.fromtimestamp(float(epoch_s), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
