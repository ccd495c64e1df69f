"""Worlds with context: which requests come, and what each arm earns on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal

import numpy as np

from selector.bandit.arrays import Encoded, Floats, Ints, Seeds
from selector.bandit.contextual.features import Feature, encode
from selector.bandit.rules import Rules
from selector.offline.simulate.scenario import wave

RewardKind = Literal["click", "value", "normal"]
"""A click; a click with a log-normal value of mean one; or a reward with unit normal noise."""

CLICK_MODELS = np.array([0.005, 0.007, 0.009, 0.011])
AUDIENCE = (
    Feature(name="topic", categories=("news", "sport", "travel", "games")),
    Feature(name="device", categories=("phone", "tablet", "desktop")),
    Feature(name="hour", min=0, max=24),
)
_POINTS_OF_A_RANGE = 5


@dataclass(frozen=True)
class Batch:
    """Requests and their random numbers. Every policy meets the same."""

    number: int
    level: float  # It multiplies all rates.
    kinds: Ints  # Rows of the world's contexts.
    seeds: Seeds  # What the service would hash from each decision id.
    arm_draws: Floats
    click_draws: Floats
    noise: Floats


@dataclass(frozen=True)
class World:
    features: tuple[Feature, ...]
    rates: Floats  # [C, K] the true reward per impression, for each of `contexts`
    reward: RewardKind = "click"
    impressions: int = 500_000
    batch: int = 5000
    cycle: tuple[float, float] | None = None  # amplitude, period
    delays_s: tuple[float, ...] = (0,)  # Every click comes this long after its impression.
    requests_per_s: float = 100
    rules: Rules = field(default_factory=Rules)

    @cached_property
    def contexts(self) -> list[dict[str, Any]]:
        """All equally common."""
        return grid(self.features)

    @cached_property
    def encoded(self) -> Encoded:
        rows = [encode(self.features, context) for context in self.contexts]
        return np.array([np.frombuffer(row, np.int8) for row in rows])

    def stream(self, rng: np.random.Generator) -> Iterator[Batch]:
        for number, start in enumerate(range(0, self.impressions, self.batch)):
            size = min(self.batch, self.impressions - start)
            kinds = rng.integers(len(self.rates), size=size)
            seeds = rng.integers(2**64, size=size, dtype=np.uint64)
            level = float(wave(*self.cycle, start + size / 2, size)) if self.cycle else 1.0
            draws = rng.random(size), rng.random(size), rng.normal(size=size)
            yield Batch(number, level, kinds, seeds, *draws)

    def rewards(self, batch: Batch, arms: Ints) -> Floats:
        """Zero where there was no click."""
        rates: Floats = self.rates[batch.kinds, arms] * batch.level
        if self.reward == "normal":
            return rates + batch.noise
        value = np.exp(batch.noise - 0.5) if self.reward == "value" else 1.0
        return np.where(batch.click_draws < rates, value, 0.0)


def grid(features: Sequence[Feature]) -> list[dict[str, Any]]:
    """Every combination of the categories and of a few points of each range."""
    names = [feature.name for feature in features]
    return [dict(zip(names, values, strict=True)) for values in product(*map(_values, features))]


def _values(feature: Feature) -> Sequence[Any]:
    if feature.min is None or feature.max is None:
        return feature.categories
    return list(map(float, np.linspace(feature.min, feature.max, _POINTS_OF_A_RANGE)))


def _audience(rates_of: Callable[[int, float], Floats], **changes: Any) -> World:
    """`rates_of` is given the topic's position, and the part of the day that has gone."""
    topics = AUDIENCE[0].categories
    rates = [rates_of(topics.index(c["topic"]), c["hour"] / 24) for c in grid(AUDIENCE)]
    return World(AUDIENCE, np.array(rates), **changes)


def segments(rng: np.random.Generator, **changes: Any) -> World:
    """Each click model is the best on one topic. Device and hour do not matter."""
    order = rng.permutation(CLICK_MODELS)
    return _audience(lambda topic, _: np.roll(order, topic), **changes)


def no_segments(rng: np.random.Generator, **changes: Any) -> World:
    """One click model is the best everywhere, though topic and hour multiply all the rates."""
    order, levels = rng.permutation(CLICK_MODELS), rng.permutation([0.5, 0.8, 1.2, 1.5])
    return _audience(lambda topic, day: order * levels[topic] * (0.7 + 0.6 * day), **changes)


def thirty_actions(rng: np.random.Generator) -> World:
    """Viewing times of about ten seconds, which five binary features scale for each action."""
    features = tuple(Feature(name=f"x{column}", categories=(0, 1)) for column in range(5))
    bits = np.array([list(context.values()) for context in grid(features)])
    rates = 10 * np.exp(bits @ rng.normal(scale=0.2, size=(len(features), 30)))
    rules = Rules(reward="value", practical_difference=1)
    return World(features, rates, "normal", 3000, 100, rules=rules)


_VALUES: dict[str, Any] = {
    "reward": "value",
    "impressions": 10**6,
    "batch": 10**4,
    "rules": Rules(reward="value"),
}

WORLDS: dict[str, Callable[[np.random.Generator], World]] = {
    "segments": segments,
    "no-segments": no_segments,
    "value-segments": partial(segments, **_VALUES),
    "value-no-segments": partial(no_segments, **_VALUES),
    "thirty-actions": thirty_actions,
}
