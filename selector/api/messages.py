"""The bodies of the HTTP API, apart from those that the events, policy and report define."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from selector.events.schema import Click, Impression, OutcomeEvent
from selector.experiments.experiment import Name
from selector.limits import MAX_BATCH
from selector.policy.messages import Decision, SelectRequest

Time = Annotated[float | str, Meta(description="Epoch seconds, milliseconds or RFC 3339.")]
_BATCH = Meta(max_length=MAX_BATCH)


class SelectBatch(Struct):
    requests: Annotated[list[SelectRequest], _BATCH]


class Decisions(Struct):
    """In the order of the requests, with an error in place of each that failed."""

    decisions: list[Decision]


class Events(Struct, forbid_unknown_fields=True):
    impressions: Annotated[list[Impression], _BATCH] | None = None
    clicks: Annotated[list[Click], _BATCH] | None = None
    outcomes: Annotated[list[OutcomeEvent], _BATCH] | None = None


class Accepted(Struct, omit_defaults=True):
    """How many events Kafka has acknowledged."""

    impressions: int
    clicks: int
    outcomes: int = 0


class ArmChoice(Struct, forbid_unknown_fields=True):
    arm: Name | int


class WinnerChoice(Struct, forbid_unknown_fields=True):
    """Without a winner: that of a verdict which is waiting, or else the arm with the top pbest."""

    winner: Name | int | None = None


class Span(Struct, forbid_unknown_fields=True):
    start: Time = field(name="from")
    end: Time = field(name="to")


class OpenSpan(Struct, forbid_unknown_fields=True):
    """An end that is left out has no bound."""

    start: Time | None = field(name="from", default=None)
    end: Time | None = field(name="to", default=None)


class Replicates(Struct):
    name: str
    sums: list[float]
    counts: list[int]


class Bootstrap(Struct):
    arms: list[Replicates]


class Accounting(Struct):
    """At rest, `read` is the sum of the others."""

    read: int
    counted: int
    duplicate: int
    late: int
    orphan: int
    waiting: int
    rejected: int
    ignored: int


class Probe(Struct):
    ready: bool
    snapshot_age_s: float | None


class Fault(Struct):
    kind: Literal["redis", "worker_silent", "counting_lag", "evaluator_lag"]
    message: str


class Health(Probe):
    """`lag_s` and `accounting` come from Redis, and are null while it has a fault."""

    redis_fault: str | None
    lag_s: float | None
    accounting: dict[str, int] | None
    evaluator_lag_s: float | None = None
    faults: list[Fault] = []
