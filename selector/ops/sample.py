"""Reads the input topics without writing anything: to check a mapping, or to evaluate a policy."""

from collections import Counter
from collections.abc import AsyncIterator

from aiokafka import ConsumerRecord
from msgspec import Struct, field

from selector.events.mapping import Reader, Refused, readers
from selector.events.schema import Click, Impression, epoch_ms
from selector.kafka.admin import open_cluster, read_topics
from selector.kafka.clients import within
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
    reading = readers(settings)
    async for records in read_topics(settings, await _existing_inputs(settings)):
        for record in records:
            event = _read(reading[record.topic], record)
            if isinstance(event, Impression | Click):
                yield event, record.timestamp if event.ts is None else epoch_ms(event.ts)


async def sample_inputs(settings: Settings, count: int) -> Sample:
    """The last `count` records of each input partition."""
    reading, sample = readers(settings), Sample()
    shown: set[str] = set()
    clicks: list[tuple[str, int]] = []
    covered_from_ms = 0
    async for records in read_topics(settings, await _existing_inputs(settings), last=count):
        for record in records:
            event = _read(reading[record.topic], record)
            _add(sample, event)
            if isinstance(event, Impression):
                shown.add(str(event.decision_id))
                covered_from_ms = min(covered_from_ms or record.timestamp, record.timestamp)
            elif isinstance(event, Click):
                clicks.append((str(event.decision_id), record.timestamp))
    joined = Counter(id_ in shown for id_, at in clicks if at >= covered_from_ms or id_ in shown)
    sample.joinable_clicks, sample.joined_clicks = joined.total(), joined[True]
    if ours := sample.records - sample.ignored:
        sample.parse_rate = (sample.impressions + sample.clicks) / ours
    if joined:
        sample.join_rate = joined[True] / joined.total()
    return sample


async def _existing_inputs(settings: Settings) -> list[str]:
    """Topics that only we write to are not there before the first start."""
    topics = Topics.of(settings)
    async with within(settings, None), open_cluster(settings) as cluster:
        existing = {topics.impressions, topics.clicks, *await cluster.admin.list_topics()}
    return [topic for topic in topics.inputs if topic in existing]


def _read(read: Reader, record: ConsumerRecord) -> Impression | Click | Refused | None:
    try:
        return None if record.value is None else read(record.value)
    except Refused as error:
        return error


def _add(sample: Sample, event: Impression | Click | Refused | None) -> None:
    sample.records += 1
    match event:
        case Impression():
            sample.impressions += 1
            arms = sample.arms.setdefault(str(event.experiment), {})
            arms[str(event.arm)] = arms.get(str(event.arm), 0) + 1
        case Click():
            sample.clicks += 1
        case Refused():
            sample.rejected[event.code] = sample.rejected.get(event.code, 0) + 1
            sample.examples.setdefault(event.code, f"{event.kind}: {event}")
        case None:
            sample.ignored += 1
