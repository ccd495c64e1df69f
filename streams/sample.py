"""Runs the newest input records through the worker's encoder and join, and writes nothing."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aiokafka import ConsumerRecord
from msgspec.structs import replace

from selector.errors import AdpickError
from selector.events.mapping import KINDS, RejectedEvent
from selector.events.sample import Sample
from selector.events.schema import EVENT_TYPES, BadEvent, Event, EventKind, Impression
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Arm, Experiment, Spec
from selector.experiments.templates import adopted
from selector.kafka import control_records
from selector.kafka.admin import open_cluster, read_topics
from selector.kafka.clients import kafka_errors
from selector.kafka.control_state import ControlState
from selector.kafka.messages import DeadLetter
from selector.kafka.readers import Readers
from selector.kafka.topics import Topics
from selector.limits import MAX_ARMS
from selector.settings import Settings
from streams.aggregate.join import Join
from streams.aggregate.watermark import Watermarks
from streams.blocks import Source
from streams.intake.catalog import Catalog
from streams.intake.dispatch import new_block
from streams.intake.encoder import Encoder, Record


class _Read(NamedTuple):
    event: Event | RejectedEvent
    at_ms: int


async def sample_inputs(settings: Settings, count: int) -> Sample:
    """The last `count` records of each input partition."""
    readers, topics = Readers(settings), Topics(settings)
    async with kafka_errors(settings, None), open_cluster(settings) as cluster:
        existing = set(await cluster.admin.list_topics())
    # Our own topics are not there before the first start. One that the user named must be.
    named = {settings.impressions_topic, settings.clicks_topic, settings.outcomes_topic}
    sampler = Sampler(settings, readers)
    inputs = [topic for topic in topics.inputs if topic in existing or topic in named]
    async for records in read_topics(settings, inputs, count):
        await readers.prepare(records)
        sampler.add(records)
    control = await _read_control(settings) if topics.control in existing else ControlState()
    experiments = dict(control.experiments)
    for name, arms in sampler.arms.items():
        if template := control.template_for(name):
            with contextlib.suppress(AdpickError):  # The worker could not adopt it either.
                current, now = experiments.get(name), time.time()
                experiments[name] = adopted(template, current, name, list(arms), now)
    return sampler.finish(experiments)


async def _read_control(settings: Settings) -> ControlState:
    """A `ControlLog` would create the topics that are missing."""
    state = ControlState()
    async for records in read_topics(settings, [Topics(settings).control]):
        for each in records:
            if record := control_records.decode(each):
                state.apply(record, each.offset)
    return state


class Sampler:
    def __init__(self, settings: Settings, readers: Readers) -> None:
        self.arms: dict[str, Counter[str]] = defaultdict(Counter)
        self._settings, self._readers, self._sample = settings, readers, Sample()
        self._read: dict[EventKind, list[_Read]] = {kind: [] for kind in EVENT_TYPES}
        self._unmatched: dict[EventKind, set[str]] = {}

    def add(self, records: list[ConsumerRecord]) -> None:
        self._sample.records += len(records)
        for record in records:
            for event in self._events(record):
                if event is None:
                    self._sample.ignored += 1
                    continue
                kind = event.kind if isinstance(event, RejectedEvent) else KINDS[type(event)]
                self._read[kind].append(_Read(event, record.timestamp))
                self._note_matches(kind, record)
                if isinstance(event, Impression):
                    self.arms[str(event.experiment)][str(event.arm)] += 1

    def finish(self, experiments: Mapping[str, Experiment]) -> Sample:
        """An experiment that is not defined yet is tried with the default options."""
        sample, known = self._sample, [experiments[n] for n in self.arms if n in experiments]
        sample.arms = {name: dict(arms) for name, arms in self.arms.items()}
        sample.undefined = [name for name in self.arms if name not in experiments]
        default = apply_spec(None, "sample", Spec(arms=["any"]), time.time(), set())
        for name in sample.undefined:
            arms = tuple(Arm(name=n, added_at=0) for n, _ in self.arms[name].most_common(MAX_ARMS))
            known.append(replace(default, name=name, arms=arms))
        numbered = {number: replace(each, number=number) for number, each in enumerate(known, 1)}
        catalog, join = Catalog(), Join(numbered, Watermarks(), {})
        catalog.learn(numbered.values())
        sample.impressions, sample.clicks, sample.outcomes = (
            self._count(kind, catalog, join) for kind in EVENT_TYPES
        )
        if total := sum(map(len, self._read.values())):
            sample.parse_rate = 1 - sum(sample.rejected.values()) / total
        joined, sample.joinable_clicks = self._joined("click")
        sample.joined_clicks, sample.join_rate = joined, _rate(joined, sample.joinable_clicks)
        sample.outcome_join_rate = _rate(*self._joined("outcome"))
        sample.unmatched = [
            f"{kind}s: {field}" for kind, all_ in self._unmatched.items() for field in sorted(all_)
        ]
        return sample

    def _events(self, record: ConsumerRecord) -> Iterator[Event | RejectedEvent | None]:
        try:
            reading = None if record.value is None else self._readers[record.topic](record.value)
        except RejectedEvent as error:
            yield error.with_traceback(None)
        else:
            yield from reading if isinstance(reading, list) else [reading]

    def _note_matches(self, kind: EventKind, record: ConsumerRecord) -> None:
        for mapping in self._readers.mappings.get(record.topic, ()):
            if mapping.kind == kind and self._unmatched.get(kind) != set():
                with contextlib.suppress(BadEvent):
                    absent = mapping.absent(self._readers.parse(record.value))
                    self._unmatched[kind] = self._unmatched.get(kind, absent) & absent

    def _count(self, kind: EventKind, catalog: Catalog, join: Join) -> int:
        """Returns how many are not rejected."""
        sample, read = self._sample, self._read[kind]
        if not read:
            return 0
        join.accounting = Counter()
        letters = [each for each in self._apply(kind, catalog, join) if self._is_fault(each)]
        for letter in letters:
            sample.rejected[letter.reason] = sample.rejected.get(letter.reason, 0) + 1
            sample.examples.setdefault(letter.reason, f"{kind}: {letter.message}")
        if late := join.accounting["late"]:
            sample.late[kind] = late
        sample.lost_share[kind] = (len(letters) + late) / len(read)
        return len(read) - len(letters)

    def _apply(self, kind: EventKind, catalog: Catalog, join: Join) -> list[DeadLetter]:
        read = self._read[kind]
        template = new_block(self._settings, sources=[Source(kind, 0, 0, len(read), 0)])
        encoder, events = Encoder(catalog, template), (each.event for each in read)
        records = [Record(offset, each.at_ms, b"") for offset, each in enumerate(read)]
        encoder.add(0, lambda _: [next(events)], records)
        return join.apply(encoder.blocks(1)[0])

    def _is_fault(self, letter: DeadLetter) -> bool:
        """Not if it only follows from another, or from an experiment that is still to come."""
        expected = letter.reason == "unknown_outcome" and self._sample.undefined
        return not (expected or letter.reason == "impression_rejected")

    def _joined(self, kind: EventKind) -> tuple[int, int]:
        """Those whose impression was sampled, and those for which it could have been."""
        shown, following = (
            [(str(e.decision_id), at) for e, at in self._read[k] if not isinstance(e, BadEvent)]
            for k in (KINDS[Impression], kind)
        )
        ids, from_ms = dict(shown), min((at_ms for _, at_ms in shown), default=0)
        joined = [id_ in ids for id_, at_ms in following if at_ms >= from_ms or id_ in ids]
        return sum(joined), len(joined)


def _rate(part: int, whole: int) -> float | None:
    return part / whole if whole else None
