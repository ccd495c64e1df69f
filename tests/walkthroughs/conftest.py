import pytest

from selector.local.redis import RedisServer
from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.walkthroughs.team import DAY_S, Team


@pytest.fixture(scope="package")
def redis(tmp_path_factory):
    """Not the other tests' Redis, because one walkthrough wipes it."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="package")
def stack(apache_kafka, redis, tmp_path_factory):
    """One for all. Its long grace lets a test publish yesterday's traffic in a moment."""
    settings = fresh_settings(apache_kafka, redis.url, shards=2, grace_s=3 * DAY_S)
    with running_stack(settings, tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def team(stack, request, tmp_path):
    return Team(stack, request.node.name, tmp_path)
