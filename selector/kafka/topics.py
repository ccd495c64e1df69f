"""The topics and consumer groups, and how each topic should be created."""

from dataclasses import dataclass, field

from selector.events.schema import EVENT_TYPES, EventKind
from selector.settings import Settings

REDRIVE_S = 7 * 86_400  # How long a dead letter can be redriven: Kafka's default retention.
MAX_BLOCK_BYTES = 900_000  # Brokers accept 1 MiB by default.
MAX_REPORT_BYTES = 8 * 2**20  # A report on thousands of arms is over the brokers' default, 1 MiB.

_HOUR = {"cleanup.policy": "delete", "retention.ms": "3600000"}
_WEEK = {"cleanup.policy": "delete", "retention.ms": str(REDRIVE_S * 1000), "retention.bytes": "-1"}
_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: dict[str, str] = field(default_factory=dict)


class Topics:
    def __init__(self, settings: Settings) -> None:
        prefix = settings.prefix
        self.named: dict[EventKind, str] = {}
        self.own: dict[EventKind, str] = {}  # Where POST /v1/events and replay publish.
        for kind in EVENT_TYPES:
            topic, mapping, conditions = (
                getattr(settings, f"{kind}s_{name}") for name in ("topic", "map", "filter")
            )
            self.named[kind] = topic or f"{prefix}.{kind}s"
            # We do not write our JSON into a topic that is in somebody else's format.
            foreign = mapping or conditions or (topic and settings.schema_registry)
            self.own[kind] = f"{prefix}.own-{kind}s" if foreign else self.named[kind]
        self.impressions, self.clicks, self.outcomes = self.named.values()
        self.own_impressions, self.own_clicks, self.own_outcomes = self.own.values()
        self.inputs = sorted({*self.named.values(), *self.own.values()})
        self.control = f"{prefix}.control"
        self.blocks = f"{prefix}.blocks"
        self.changed = f"{prefix}.changed"
        self.pbest = f"{prefix}.pbest"
        self.alerts = f"{prefix}.alerts"
        self.dead_letters = f"{prefix}.dead-letters"
        self.intake_group = f"{prefix}.intake"
        self.aggregator_group = f"{prefix}.fold"
        self.evaluator_group = f"{prefix}.evaluator"

    def plan(self, shards: int) -> list[TopicPlan]:
        return [
            *(TopicPlan(name, shards) for name in self.inputs),
            TopicPlan(self.control, 1, _FOR_EVER),
            TopicPlan(self.blocks, shards, _WEEK),
            TopicPlan(self.changed, shards, _HOUR),
            TopicPlan(self.pbest, 1, {"max.message.bytes": str(MAX_REPORT_BYTES)}),
            TopicPlan(self.alerts, 1),
            TopicPlan(self.dead_letters, 1, _WEEK),
        ]
