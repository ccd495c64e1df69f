"""The records on the control topic. Each is stamped with the format that brought in its shape."""

import itertools
import secrets
import time

import msgspec
import structlog
from aiokafka import ConsumerRecord
from msgspec import Raw, Struct, field

from selector.errors import AdpickError, TooLarge
from selector.experiments.changes import describe
from selector.experiments.delta import difference, with_difference
from selector.experiments.experiment import Experiment
from selector.experiments.templates import Template
from selector.limits import MAX_DEFINITION_BYTES

FORMAT = 2
SERVICE = "adpick"  # The actor of what the service does by itself.
_WORDS_BYTES = 64_000  # Of one revision's description: about two thousand changes.

log = structlog.get_logger()


class Entry(Struct, gc=False):
    """A revision, as the history lists it. Format 1 recorded no actor."""

    revision: int
    action: str
    at: float
    changes: list[str]
    actor: str | None = None
    reason: str | None = None


class _Record(Struct, tag_field="type", tag=str.lower, kw_only=True):
    format: int = 1


class Installation(_Record):
    """The first on the topic wins. Redis holds its id too, so another's Redis is noticed."""

    id: str
    shards: int


class Mark(_Record):
    """A named number that must survive the loss of Redis. The highest value wins."""

    name: str
    value: int


class Change(_Record):
    """A revision in format 1: the whole experiment."""

    action: str
    at: float
    experiment: Experiment

    def entry(self, before: Experiment | None) -> Entry:
        after = self.experiment
        return Entry(after.revision, self.action, self.at, _abridged(describe(before, after)))


class _Proposed(_Record, kw_only=True):
    format: int = FORMAT
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # So that its writer knows it.
    name: str


class Edit(_Proposed, kw_only=True):
    """A revision in format 2: only what changed."""

    number: int  # 0 for a new experiment, which the readers number.
    entry: Entry
    delta: Raw

    @classmethod
    def between(
        cls,
        before: Experiment | None,
        after: Experiment,
        action: str,
        actor: str,
        reason: str | None,
    ) -> Edit:
        number, revision = (before.number, before.revision) if before else (0, 0)
        words = _abridged(describe(before, after))
        entry = Entry(revision + 1, action, time.time(), words, actor, reason)
        return cls(name=after.name, number=number, entry=entry, delta=difference(before, after))


class TemplateEdit(_Proposed, kw_only=True):
    after: int  # The revision that it follows.
    template: Template | None  # None deletes it.


class Header(Struct, kw_only=True):
    """What the records before `position` add up to, apart from the experiments."""

    position: int = 0
    count: int = 0
    last_number: int = 0
    highest_number: int = 0
    marks: dict[str, int] = {}
    templates: list[Template] = []


class Kept(_Record, kw_only=True):
    """An experiment or a template, without its history. Outside a checkpoint, it is just added."""

    format: int = FORMAT
    checkpoint: str | None
    template: Template | None = None
    delta: Raw = Raw(b"null")  # From nothing to the experiment.
    stamps: tuple[str, int, int, float] | None = None  # Name, number, revision and changed_at.

    @classmethod
    def of(cls, experiment: Experiment, checkpoint: str | None) -> Kept:
        stamps = experiment.name, experiment.number, experiment.revision, experiment.changed_at
        return cls(checkpoint=checkpoint, delta=difference(None, experiment), stamps=stamps)

    def experiment(self) -> Experiment:
        stamps = zip(("name", "number", "revision", "changed_at"), self.stamps or (), strict=True)
        return with_difference(None, self.delta, **dict(stamps))


class Checkpoint(_Record, kw_only=True):
    """With its `size` Kept records before it, it stands in for all before `header.position`."""

    format: int = FORMAT
    id: str
    size: int
    installation: Installation
    header: Header


Record = Installation | Mark | Change | Edit | TemplateEdit | Kept | Checkpoint


class _Versioned(Struct):
    format: int


_versions = msgspec.json.Decoder(_Versioned)
_records: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def encode(record: Record) -> bytes:
    value = msgspec.json.encode(record)
    if len(value) > MAX_DEFINITION_BYTES:
        raise TooLarge(f"a change is at most {MAX_DEFINITION_BYTES:,} bytes")
    try:
        if isinstance(read := _records.decode(value), Edit):
            with_difference(None, read.delta)
    except (ValueError, RecursionError) as error:  # It must never reach the topic.
        raise AdpickError(f"the experiment is not valid: {error}") from None
    return value


def decode(record: ConsumerRecord) -> Record | None:
    try:
        if _versions.decode(record.value or b"").format > FORMAT:
            raise AdpickError(f"{record.topic} was written by a newer adpick: upgrade this one")
        return _records.decode(record.value)
    except (ValueError, RecursionError) as error:
        log.warning("skipped a foreign control record", offset=record.offset, cause=str(error))
        return None


def _abridged(lines: list[str]) -> list[str]:
    sizes = itertools.accumulate(len(msgspec.json.encode(line)) + 1 for line in lines)
    kept = sum(size <= _WORDS_BYTES for size in sizes)
    return lines if kept == len(lines) else [*lines[:kept], f"and {len(lines) - kept:,} more"]
