import contextlib
import functools

import pytest

from selector.local.kafka import ApacheKafka
from tests.chaos import brokers, redis_nodes
from tests.chaos.installation import LONG, Installation
from tests.support.services import fresh_settings, require_apache_kafka

GRACE_S = 15 if LONG else 8
CONFIG = {
    "group.min.session.timeout.ms": 1000,
    "log.message.timestamp.after.max.ms": 2**62,  # So that a record can be stamped 2100.
    "log.retention.check.interval.ms": 2**40,
}


@pytest.fixture(scope="package")
def breakable_kafka(tmp_path_factory):
    require_apache_kafka()
    with ApacheKafka(tmp_path_factory.mktemp("kafka"), config=CONFIG) as kafka:
        yield kafka
        kafka.kill()


@pytest.fixture(scope="module")
def three_brokers(tmp_path_factory):
    require_apache_kafka()
    with brokers.cluster(tmp_path_factory.mktemp("brokers"), CONFIG) as cluster:
        yield cluster


@pytest.fixture
def install_on(tmp_path_factory):
    """Starts a Redis and a server, and creates the experiments. The test adds the workers."""
    with contextlib.ExitStack() as stack:

        def install(kafka, redis=redis_nodes.single, **overrides):
            folder = tmp_path_factory.mktemp("installation")
            nodes, address = stack.enter_context(redis(folder))
            overrides = {"grace_s": GRACE_S, **overrides}
            if redis is redis_nodes.cluster:  # Enough shards that every node holds some.
                overrides |= {"redis_cluster": True, "shards": 12}
            settings = fresh_settings(kafka.bootstrap, (address or nodes[0]).url, **overrides)
            installation = Installation(settings, folder, kafka, nodes, address)
            return stack.enter_context(installation.running())

        yield install


@pytest.fixture
def install(breakable_kafka, install_on):
    return functools.partial(install_on, breakable_kafka)
