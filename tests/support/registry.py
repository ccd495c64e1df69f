"""A Schema Registry on loopback with the few routes that Confluent's client calls, and records
framed by Confluent's own serializers.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format

_BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects = [], {}
        self.failure, self.refused = None, 0  # Set `failure` to a status to answer only with it.

    def answer(self, path, body):
        match [unquote(step) for step in urlsplit(path).path.split("/")[1:]]:
            case _ if self.failure:
                self.refused += 1
                return self.failure, {"error_code": self.failure, "message": "out of order"}
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self.schemas[int(number) - 1]
            case ["subjects", subject, "versions", version]:
                return 200, self._version(subject, self.subjects[subject][int(version) - 1])
            case ["subjects", subject, *_]:
                return 200, self._version(subject, body)
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def _version(self, subject, schema):
        versions = self.subjects.setdefault(subject, [])
        for known in (self.schemas, versions):
            if schema not in known:
                known.append(schema)
        number, version = self.schemas.index(schema) + 1, versions.index(schema) + 1
        return schema | {"id": number, "subject": subject, "version": version}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(self.path, body and json.loads(body))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_registry():
    with MockRegistry() as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def record_type(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


def avro_framer(url, schema, topic="ads"):
    schema = json.dumps(schema) if isinstance(schema, dict) else schema
    return _framer(AvroSerializer(_client(url), schema, conf=_BY_TOPIC), topic)


def json_framer(url, topic="ads-json"):
    schema = '{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}'
    return _framer(JSONSerializer(schema, _client(url), conf=_BY_TOPIC), topic)


def protobuf_framer(url, message_type, topic="ads-protobuf"):
    frame = _framer(ProtobufSerializer(message_type, _client(url), conf=_BY_TOPIC), topic)
    return lambda record: frame(json_format.ParseDict(record, message_type()))


def _client(url):
    return SchemaRegistryClient({"url": url})


def _framer(serialize, topic):
    context = SerializationContext(topic, MessageField.VALUE)
    return lambda record: serialize(record, context)
