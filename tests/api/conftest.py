import uuid

import pytest

from tests.support.services import fresh_settings
from tests.support.stack import running_stack


@pytest.fixture(scope="package")
def stack(kafka, redis_url, tmp_path_factory):
    """One for all of these tests, which keep apart by the names of their experiments."""
    with running_stack(fresh_settings(kafka, redis_url), tmp_path_factory.mktemp("api")) as stack:
        yield stack


@pytest.fixture
def http(stack):
    return stack.http


@pytest.fixture
def name(http):
    """A new experiment with the arms a, b and c."""
    name = f"e-{uuid.uuid4().hex[:8]}"
    http.put(f"/v1/experiments/{name}", json={"arms": ["a", "b", "c"]}).raise_for_status()
    return name
