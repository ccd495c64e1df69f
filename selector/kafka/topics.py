"""The topics and consumer groups, and how each topic should be created."""

from dataclasses import dataclass, field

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
        self.impressions = settings.impressions_topic or f"{prefix}.impressions"
        self.clicks = settings.clicks_topic or f"{prefix}.clicks"
        self.outcomes = settings.outcomes_topic or f"{prefix}.outcomes"
        # Where POST /v1/events and replay publish. Topics that need a mapping or a filter are in
        # somebody else's format, and we do not write ours into them.
        self.own_impressions, self.own_clicks = self.impressions, self.clicks
        if settings.impressions_map or settings.impressions_filter:
            self.own_impressions = f"{prefix}.own-impressions"
        if settings.clicks_map or settings.clicks_filter:
            self.own_clicks = f"{prefix}.own-clicks"
        self.own_outcomes = self.outcomes
        if settings.outcomes_map or settings.outcomes_filter:
            self.own_outcomes = f"{prefix}.own-outcomes"
        self.inputs = sorted({self.impressions, self.clicks, self.own_impressions, self.own_clicks})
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
