import os

import hypothesis
import pytest

from selector.local import ports
from selector.local.kafka import ApacheKafka
from selector.local.redis import RedisServer
from selector.settings import Settings
from tests.support import services
from tests.support.commands import Command
from tests.support.stack import running_stack

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

# A developer's shell may point at a real installation. No test may reach it.
for name in Settings.model_fields:
    os.environ.pop(f"ADPICK_{name.upper()}", None)

# A test's broker is short-lived, so the JVM's optimising compiler would only take the CPU.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")

# Parallel runners take ports of their own: one that is free now may be another's, between restarts.
if runner := os.environ.get("PYTEST_XDIST_WORKER"):
    count, own = int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), int(runner.removeprefix("gw"))
    ports._unused[:] = [port for port in ports._unused if port % count == own]

SERVICE_FIXTURES = {"kafka", "redis_url", "own_kafka", "own_redis", "breakable_kafka", "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVICE_FIXTURES.intersection(item.fixturenames):
            item.add_marker("services")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Bootstrap address of Apache Kafka, or of the in-memory broker if that cannot be had."""
    with services.shared_kafka(tmp_path_factory.mktemp("kafka")) as bootstrap:
        yield bootstrap


@pytest.fixture(scope="session")
def apache_kafka(kafka):
    if not services.shared_kafka_is_apache():
        services.require_apache_kafka()
    return kafka


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with services.shared_redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def settings(kafka, redis_url):
    return services.fresh_settings(kafka, redis_url)


@pytest.fixture
def stack(settings, tmp_path):
    with running_stack(settings, tmp_path) as stack:
        yield stack


@pytest.fixture
def own_kafka(tmp_path):
    """An Apache Kafka that this test may break."""
    services.require_apache_kafka()
    with ApacheKafka(tmp_path / "kafka") as kafka:
        yield kafka
        kafka.kill()


@pytest.fixture
def own_redis(tmp_path):
    """A Redis that this test may break."""
    with RedisServer(tmp_path / "redis") as redis:
        yield redis


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def adpick():
    return Command()
