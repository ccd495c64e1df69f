"""Starts the stream peers, and tells when they have done their work."""

import contextlib
import subprocess
import sys
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from benchmarks.rig.cores import measured
from benchmarks.rig.figures import check
from benchmarks.rig.services import wait_until
from selector.kafka.topics import Topics
from selector.local.cache import cached
from selector.local.java import KAFKA_VERSION, maven_jars
from selector.local.process import Process

QUIX = "quixstreams==3.28.1"
_HERE = Path(__file__).parent


@contextlib.contextmanager
def faust_agent(settings, folder, sent):
    """Yields the process, and a function that waits until it has handled all that was sent."""
    with measured(_peer("Faust", [sys.executable], "faust_agent.py", settings, folder)) as peer:
        yield peer, lambda: wait_until(lambda: f"parsed {sent.events}\n" in peer.output(), peer)


@contextlib.contextmanager
def quix_join(settings, folder, sent):
    """Likewise. Quix Streams writes its state at a checkpoint, and commits its offsets after."""
    topics = Topics(settings)
    partitions = [
        TopicPartition(topic, n)
        for topic in (topics.impressions, topics.clicks)
        for n in range(settings.shards)
    ]

    def committed():
        return sum(max(each.offset, 0) for each in group.committed(partitions, 60)) == sent.events

    config = {"bootstrap.servers": settings.kafka, "group.id": "quix-peer", "log_level": 3}
    with (
        contextlib.closing(Consumer(config)) as group,
        measured(_peer("Quix", [_quix_python()], "quix_join.py", settings, folder)) as peer,
    ):
        yield peer, lambda: wait_until(committed, peer, 0.1)
        peer.stop()
        totals = f"counted {sent.impressions} {sent.clicks}\n"
        check(totals in peer.output(), f"Quix Streams has not {totals}: {peer.output()[-500:]}")


@contextlib.contextmanager
def kafka_streams(mode, settings, folder, sent):
    """Likewise. Join.java explains the modes."""
    jars = maven_jars(f"kafka-streams-{KAFKA_VERSION}", _HERE / "kafka_streams/pom.xml")
    java = ["java", "--enable-native-access=ALL-UNNAMED", f"--class-path={jars / '*'}"]
    with measured(_peer(mode, java, "kafka_streams/Join.java", settings, folder, mode)) as peer:

        def done():
            totals = f"read {sent.events}, counted {sent.impressions} {sent.clicks}\n"
            return totals in peer.output()

        yield peer, lambda: wait_until(done, peer)


def _peer(name, runner, script, settings, folder, *more):
    topics = Topics(settings)
    arguments = [_HERE / script, settings.kafka, folder / name, topics.impressions, topics.clicks]
    return Process(name, [*runner, *map(str, arguments), *more], folder)


def _quix_python():
    """Its pins conflict with ours, so it has an environment of its own."""

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, QUIX], check=True)

    return str(cached(QUIX.replace("==", "-"), install) / "bin/python")
