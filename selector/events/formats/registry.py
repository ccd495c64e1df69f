"""Records in Confluent's wire format: a zero byte, a schema's id in four bytes, and a payload."""

import asyncio
import re
from collections.abc import Iterable
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from selector.errors import AdpickError, Unavailable
from selector.events.formats import Parser
from selector.events.formats.avro import avro_parser
from selector.events.formats.json import FRAMED, json_parser
from selector.events.formats.protobuf import protobuf_parser
from selector.events.paths import Projection
from selector.events.schema import BadEvent

_HEADER_BYTES = 5
_TIMEOUT_S = 5
# The registry's codes for a subject, version or schema that it lacks. A bare 404 is a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)


class Registry:
    """Decoding does no input or output: `load` has fetched the schemas first."""

    def __init__(self, url: str, wanted: Projection) -> None:
        self._url = re.sub(r"//[^,]*@", "//", url)  # Without the password, for messages.
        if not url.startswith(("http://", "https://")):
            raise AdpickError("ADPICK_SCHEMA_REGISTRY must begin with http:// or https://")
        options = {"url": url, "timeout": _TIMEOUT_S, "max.retries": 0}
        self._client: Any = SchemaRegistryClient(options)
        self._wanted, self._parse_json = wanted, json_parser(wanted)
        self._parsers: dict[bytes, Parser] = {}  # By header. A schema's id never changes meaning.
        self._refusals: dict[bytes, BadEvent] = {}

    async def load(self, records: Iterable[bytes | None]) -> None:
        """Raises `Unavailable` if a schema is needed and the registry cannot say what it is."""
        headers = {record[:_HEADER_BYTES] for record in records if record}
        self._refusals = {}  # A schema that is unknown now may be there for the next records.
        for header in headers - self._parsers.keys():
            if header.startswith(FRAMED) and len(header) == _HEADER_BYTES:
                try:
                    number = int.from_bytes(header)
                    self._parsers[header] = await asyncio.to_thread(self._parser, number)
                except BadEvent as refusal:
                    self._refusals[header] = refusal

    def parse(self, record: bytes) -> Any:
        """A record with no framing is JSON."""
        header = record[:_HEADER_BYTES]
        if parse := self._parsers.get(header):
            try:
                return parse(record[_HEADER_BYTES:])
            except Exception as error:  # The decoders raise whatever the damaged bytes lead to.
                message = f"it does not fit schema {int.from_bytes(header)}: {error!r}"
                raise BadEvent(message, "invalid_record") from None
        if not header.startswith(FRAMED):
            return self._parse_json(record)
        refusal = self._refusals.get(header) or BadEvent("it is cut short", "invalid_record")
        raise BadEvent(str(refusal), refusal.code)

    def _parser(self, number: int) -> Parser:
        try:
            kind, texts = self._fetch(number)
        except Exception as error:  # The client passes on its HTTP library's errors as they are.
            if isinstance(error, SchemaRegistryError) and error.error_code in _NOT_FOUND:
                message = f"the registry at {self._url} lacks schema {number}: {error}"
                raise BadEvent(message, "unknown_schema") from None
            cause = str(error) or type(error).__name__
            raise Unavailable(f"the Schema Registry at {self._url} failed: {cause}") from None
        try:
            if kind == "PROTOBUF":
                return protobuf_parser(texts, self._wanted)
            return self._parse_json if kind == "JSON" else avro_parser(list(texts.values()))
        except Exception as error:
            raise BadEvent(f"cannot use schema {number}: {error!r}", "invalid_schema") from None

    def _fetch(self, number: int) -> tuple[str | None, dict[str, str]]:
        """The schema's type, and its text after those of the schemas that it refers to."""
        self._client.clear_caches()  # They do not tell one format of a schema from another.
        schema, form = self._client.get_schema(number), None
        if schema.schema_type == "PROTOBUF":
            self._client.clear_caches()
            schema = self._client.get_schema(number, fmt=(form := "serialized"))
        texts: dict[str, str] = {}

        def collect(name: str, schema: Any) -> None:
            for each in schema.references or []:
                if each.name not in texts:
                    version = self._client.get_version(each.subject, each.version, True, form)
                    collect(each.name, version.schema)
            texts[name] = schema.schema_str or ""

        collect(f"schema-{number}", schema)
        return schema.schema_type, texts
