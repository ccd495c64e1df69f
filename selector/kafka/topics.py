"""The topics and consumer groups, and how each topic should be created."""

from dataclasses import dataclass, field

from selector.settings import Settings

REDRIVE_S = 7 * 86_400
"""How long a dead letter can be redriven."""

MAX_REPORT_BYTES = 8 * 2**20
"""A report on thousands of arms is larger than the 1 MiB that brokers accept by default."""

_WEEK = {"cleanup.policy": "delete", "retention.ms": str(REDRIVE_S * 1000), "retention.bytes": "-1"}
_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Topics:
    impressions: str
    clicks: str
    # Where POST /v1/events and replay publish. Topics that need a mapping or a filter are in
    # somebody else's format, and we do not write ours into them.
    own_impressions: str
    own_clicks: str
    control: str
    blocks: str
    pbest: str
    alerts: str
    dead_letters: str
    intake_group: str
    fold_group: str

    @classmethod
    def of(cls, settings: Settings) -> "Topics":
        prefix = settings.prefix
        impressions = settings.impressions_topic or f"{prefix}.impressions"
        clicks = settings.clicks_topic or f"{prefix}.clicks"
        foreign_impressions = settings.impressions_map or settings.impressions_filter
        foreign_clicks = settings.clicks_map or settings.clicks_filter
        return cls(
            impressions=impressions,
            clicks=clicks,
            own_impressions=f"{prefix}.own-impressions" if foreign_impressions else impressions,
            own_clicks=f"{prefix}.own-clicks" if foreign_clicks else clicks,
            control=f"{prefix}.control",
            blocks=f"{prefix}.blocks",
            pbest=f"{prefix}.pbest",
            alerts=f"{prefix}.alerts",
            dead_letters=f"{prefix}.dead-letters",
            intake_group=f"{prefix}.intake",
            fold_group=f"{prefix}.fold",
        )

    @property
    def inputs(self) -> list[str]:
        return sorted({self.impressions, self.clicks, self.own_impressions, self.own_clicks})

    def plan(self, shards: int) -> list[TopicPlan]:
        return [
            *(TopicPlan(name, shards) for name in self.inputs),
            TopicPlan(self.control, 1, _FOR_EVER),
            TopicPlan(self.blocks, shards, _WEEK),
            TopicPlan(self.pbest, 1, {"max.message.bytes": str(MAX_REPORT_BYTES)}),
            TopicPlan(self.alerts, 1),
            TopicPlan(self.dead_letters, 1, _WEEK),
        ]
