"""Where the tests' Kafka and Redis come from."""

import contextlib
import functools
import os
import uuid

from selector.errors import Unavailable
from selector.local.java import java_command
from selector.local.kafka import ApacheKafka, memory_broker
from selector.local.redis import RedisServer
from selector.settings import Settings
from tests.support.containers import docker_answers, kafka_container, redis_container
from tests.support.programs import skip_outside_ci

GIVEN_KAFKA = os.environ.get("ADPICK_TEST_KAFKA")
GIVEN_REDIS = os.environ.get("ADPICK_TEST_REDIS")


@functools.cache
def why_no_local_kafka():
    try:
        java_command("kafka.Kafka")
    except Unavailable as error:
        return f"Apache Kafka cannot be had: {error}"
    return None


def require_apache_kafka():
    """For a test that starts an Apache Kafka of its own."""
    if reason := why_no_local_kafka():
        skip_outside_ci(reason)


def shared_kafka_is_apache():
    return bool(GIVEN_KAFKA) or docker_answers() or not why_no_local_kafka()


@contextlib.contextmanager
def shared_kafka(folder):
    if GIVEN_KAFKA:
        yield GIVEN_KAFKA
    elif shared_kafka_is_apache() and not docker_answers():
        with ApacheKafka(folder) as kafka:
            yield kafka.bootstrap
            kafka.kill()  # A clean stop would flush every partition of every test.
    else:
        with kafka_container() if docker_answers() else memory_broker() as bootstrap:
            yield bootstrap


@contextlib.contextmanager
def shared_redis(folder):
    if GIVEN_REDIS:
        yield GIVEN_REDIS
    elif docker_answers():
        with redis_container() as url:
            yield url
    else:
        with RedisServer(folder) as redis:
            yield redis.url


def fresh_settings(kafka, redis_url, **overrides):
    """Settings whose topics, groups and keys no other test shares."""
    unique = {"prefix": f"test-{uuid.uuid4().hex[:12]}"}
    return Settings(kafka=kafka, redis=redis_url, **unique | overrides)
