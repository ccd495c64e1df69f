"""Reads the input topics without writing anything: to check a mapping, or to evaluate a policy."""

from collections import Counter
from collections.abc import AsyncIterator

from msgspec import Struct, field

from selector.events.mapping import RejectedEvent
from selector.events.schema import Click, Impression, OutcomeEvent, epoch_ms
from selector.kafka.admin import open_cluster, read_topics
from selector.kafka.clients import kafka_errors
from selector.kafka.readers import Readers
from selector.kafka.topics import Topics
from selector.settings import Settings


class Sample(Struct):
    records: int = 0
    impressions: int = 0
    clicks: int = 0
    ignored: int = 0
    rejected: dict[str, int] = field(default_factory=dict)  # By reason.
    examples: dict[str, str] = field(default_factory=dict)  # One message for each reason.
    arms: dict[str, dict[str, int]] = field(default_factory=dict)  # Impressions by experiment.
    # Clicks no older than the sampled impressions, and those of them whose impression was seen.
    joinable_clicks: int = 0
    joined_clicks: int = 0
    parse_rate: float | None = None
    join_rate: float | None = None


async def read_inputs(settings: Settings) -> AsyncIterator[tuple[Impression | Click, int]]:
    """Every readable event with its time in milliseconds. Copies are not removed."""
    async for event, at_ms in _read_records(settings):
        if isinstance(event, Impression | Click):
            yield event, at_ms if event.ts is None else epoch_ms(event.ts)


async def sample_inputs(settings: Settings, count: int) -> Sample:
    """The last `count` records of each input partition."""
    sample = Sample()
    shown: set[str] = set()
    clicks: list[tuple[str, int]] = []
    covered_from_ms = 0
    async for event, at_ms in _read_records(settings, count):
        _add(sample, event)
        if isinstance(event, Impression):
            shown.add(str(event.decision_id))
            covered_from_ms = min(covered_from_ms or at_ms, at_ms)
        elif isinstance(event, Click):
            clicks.append((str(event.decision_id), at_ms))
    joined = Counter(id_ in shown for id_, at in clicks if at >= covered_from_ms or id_ in shown)
    sample.joinable_clicks, sample.joined_clicks = joined.total(), joined[True]
    if ours := sample.records - sample.ignored:
        sample.parse_rate = (sample.impressions + sample.clicks) / ours
    if joined:
        sample.join_rate = joined[True] / joined.total()
    return sample


async def _read_records(
    settings: Settings, last: int | None = None
) -> AsyncIterator[tuple[Impression | Click | RejectedEvent | None, int]]:
    reading, topics = Readers(settings), Topics(settings)
    async with kafka_errors(settings, None), open_cluster(settings) as cluster:
        # Topics that only we write to are not there before the first start.
        existing = {topics.impressions, topics.clicks, *await cluster.admin.list_topics()}
    async for records in read_topics(settings, sorted(existing & set(topics.inputs)), last):
        await reading.prepare(records)
        for record in records:
            try:
                event = None if record.value is None else reading[record.topic](record.value)
            except RejectedEvent as error:
                yield error, record.timestamp
            else:
                for each in event if isinstance(event, list) else [event]:
                    if not isinstance(each, OutcomeEvent):
                        yield each, record.timestamp


def _add(sample: Sample, event: Impression | Click | RejectedEvent | None) -> None:
    sample.records += 1
    match event:
        case Impression():
            sample.impressions += 1
            arms = sample.arms.setdefault(str(event.experiment), {})
            arms[str(event.arm)] = arms.get(str(event.arm), 0) + 1
        case Click():
            sample.clicks += 1
        case RejectedEvent():
            sample.rejected[event.code] = sample.rejected.get(event.code, 0) + 1
            sample.examples.setdefault(event.code, f"{event.kind}: {event}")
        case None:
            sample.ignored += 1
