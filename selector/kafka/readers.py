"""Which reader decodes each input topic."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from selector.errors import AdpickError
from selector.events.formats import Parser
from selector.events.formats.json import FRAMED, json_parser
from selector.events.mapping import PLAIN_READERS, EventMapping, Reader, mapped_reader
from selector.events.paths import Projection, projection
from selector.kafka.topics import Topics
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.events.formats.registry import Registry


class _Record(Protocol):
    @property
    def value(self) -> bytes | None: ...


class Readers(dict[str, Reader]):
    """By topic. Raises `AdpickError` if a mapping or filter is wrong."""

    def __init__(self, settings: Settings) -> None:
        topics = Topics(settings)
        self.mappings: dict[str, list[EventMapping]] = {}  # Of the topics that users name.
        for kind, topic in topics.named.items():
            texts = (getattr(settings, f"{kind}s_{name}") for name in ("map", "filter"))
            self.mappings.setdefault(topic, []).append(EventMapping(kind, *texts))
        wanted = projection(p for all_ in self.mappings.values() for m in all_ for p in m.paths())
        url = settings.schema_registry
        self._registry = _registry(url.get_secret_value(), wanted) if url else None
        self.parse: Parser = self._registry.parse if self._registry else json_parser(wanted)
        for topic, mappings in self.mappings.items():
            _check_filters(topic, mappings)
            self[topic] = mapped_reader(self.parse, *mappings)
        for kind, topic in topics.own.items():
            framed = self.get(topic) if self._registry else None
            self[topic] = _either(framed, PLAIN_READERS[kind]) if framed else PLAIN_READERS[kind]

    async def prepare(self, records: Iterable[_Record]) -> None:
        """Call it before reading them. Raises `Unavailable` while their schemas cannot be had."""
        if self._registry:
            await self._registry.load(record.value for record in records)


def _registry(url: str, wanted: Projection) -> Registry:
    try:
        from selector.events.formats.registry import Registry
    except ImportError:
        raise AdpickError("ADPICK_SCHEMA_REGISTRY needs: pip install 'adpick[registry]'") from None
    return Registry(url, wanted)


def _check_filters(topic: str, mappings: list[EventMapping]) -> None:
    if len(mappings) > 1 and not all(each.conditions for each in mappings):
        kinds = " and ".join(f"{each.kind}s" for each in mappings)
        filters = " and ".join(f"ADPICK_{each.kind.upper()}S_FILTER" for each in mappings)
        raise AdpickError(f"{kinds} share the topic {topic}, so set {filters} to tell them apart")


def _either(framed: Reader, plain: Reader) -> Reader:
    return lambda record: framed(record) if record.startswith(FRAMED) else plain(record)
