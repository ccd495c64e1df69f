"""What a worker would make of a sample of the input topics."""

from msgspec import Struct, field


class Sample(Struct):
    records: int = 0
    impressions: int = 0
    clicks: int = 0
    outcomes: int = 0
    ignored: int = 0
    rejected: dict[str, int] = field(default_factory=dict)  # By reason.
    examples: dict[str, str] = field(default_factory=dict)  # One message for each reason.
    late: dict[str, int] = field(default_factory=dict)  # By kind of event.
    lost_share: dict[str, float] = field(default_factory=dict)  # Rejected or late, likewise.
    unmatched: list[str] = field(default_factory=list)  # Mapped fields that no event had.
    arms: dict[str, dict[str, int]] = field(default_factory=dict)  # Impressions by experiment.
    undefined: list[str] = field(default_factory=list)  # Experiments that do not exist yet.
    # Clicks no older than the sampled impressions, and those of them whose impression was seen.
    joinable_clicks: int = 0
    joined_clicks: int = 0
    parse_rate: float | None = None
    join_rate: float | None = None
    outcome_join_rate: float | None = None
