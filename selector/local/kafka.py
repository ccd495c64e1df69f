"""A one-node Kafka on loopback: Apache's own, or librdkafka's in-memory broker."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from selector.errors import AdpickError
from selector.local.java import java_command
from selector.local.ports import HOST, free_port
from selector.local.process import Process

# The defaults of the internal topics need three brokers, and their 50 partitions slow the start.
ONE_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
}
_PROTOCOLS = (
    "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
    "SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
)


class ApacheKafka(Process):
    """Keeps its data in `folder`. `config` holds broker properties, and is read at each launch."""

    java = staticmethod(java_command)

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        config: Mapping[str, object] | None = None,
        format_args: Sequence[str] = (),
    ) -> None:
        self._properties = folder.absolute() / "server.properties"
        self._data = folder.absolute() / "data"
        self._format_args = format_args
        if "," in str(self._data):  # It would read the path as a list of folders.
            raise AdpickError(f"Kafka cannot keep its data in a path with a comma: {folder}")
        super().__init__("Kafka", self.java("kafka.Kafka", str(self._properties)), folder)
        self.port = port or free_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self.controller = controller = f"{HOST}:{free_port()}"
        self.config = {
            **ONE_NODE,
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "listener.security.protocol.map": _PROTOCOLS,
            "controller.quorum.bootstrap.servers": controller,
            "log.dirs": self._data,
            "log.cleaner.dedupe.buffer.size": 16 << 20,  # An eighth of the default, to save memory.
            **(config or {}),
        }

    def launch(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = (f"{key}={_escape(str(value))}\n" for key, value in self.config.items())
        self._properties.write_text("".join(lines))
        self._format()
        super().launch()

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.output()

    def _format(self) -> None:
        if (self._data / "meta.properties").exists():
            return
        quorum = [] if "controller.quorum.voters" in self.config else ["--standalone"]
        arguments = [*quorum, f"--config={self._properties}", *self._format_args]
        # Any 16 bytes in base64 name a cluster.
        cluster = "--cluster-id=YWRwaWNrLW9uZS1ub2RlIQ"
        command = self.java("kafka.tools.StorageTool", "format", cluster, *arguments)
        Process("Kafka", command, self.folder).run()


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1, with escapes for UTF-16 units."""
    return "".join(
        char
        if " " <= char <= "~" and char != "\\"
        else "\\u" + char.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
        for char in value
    )


@contextlib.contextmanager
def memory_broker() -> Iterator[str]:
    """Yields its bootstrap address. It runs in this process, and keeps 5 MiB of each partition."""
    from confluent_kafka import Producer

    with Producer({"test.mock.num.brokers": 1, "logger": logging.getLogger(__name__)}) as owner:
        (broker,) = owner.list_topics(timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}"
