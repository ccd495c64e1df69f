import contextlib

import pytest

from selector.local.kafka import ApacheKafka
from tests.chaos import redis_nodes
from tests.chaos.installation import LONG, Installation
from tests.support.services import fresh_settings, require_apache_kafka

GRACE_S = 15 if LONG else 8


@pytest.fixture(scope="package")
def breakable_kafka(tmp_path_factory):
    require_apache_kafka()
    config = {
        "group.min.session.timeout.ms": 1000,
        "log.message.timestamp.after.max.ms": 2**62,  # So that a record can be stamped 2100.
        "log.retention.check.interval.ms": 2**40,
    }
    with ApacheKafka(tmp_path_factory.mktemp("kafka"), config=config) as kafka:
        yield kafka
        kafka.kill()


@pytest.fixture
def install(breakable_kafka, tmp_path_factory):
    """Starts a Redis and a server, and creates the experiments. The test adds the workers."""
    with contextlib.ExitStack() as stack:

        def install(cluster=False, **overrides):
            folder = tmp_path_factory.mktemp("installation")
            redis = redis_nodes.cluster if cluster else redis_nodes.single
            nodes, proxy = stack.enter_context(redis(folder))
            overrides = {"grace_s": GRACE_S, "redis_cluster": cluster, **overrides}
            if cluster:
                overrides["shards"] = 12  # Enough that every node holds some.
            settings = fresh_settings(
                breakable_kafka.bootstrap, (proxy or nodes[0]).url, **overrides
            )
            installation = Installation(settings, folder, breakable_kafka, nodes, proxy)
            return stack.enter_context(installation.running())

        yield install
