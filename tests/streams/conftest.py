import uuid

import pytest

from tests.support.services import fresh_settings
from tests.support.stack import running_stack


@pytest.fixture(scope="package")
def stack(apache_kafka, redis_url, tmp_path_factory):
    """One for all of these tests, which keep apart by the names of their experiments."""
    settings = fresh_settings(apache_kafka, redis_url)
    with running_stack(settings, tmp_path_factory.mktemp("streams")) as stack:
        yield stack


@pytest.fixture
def name():
    return f"startseite-ü-広告-{uuid.uuid4().hex[:8]}"
