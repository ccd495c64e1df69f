import itertools

import pytest

from tests.client.live import ADMIN_TOKEN, CLIENT_TOKEN, running_live
from tests.support.services import fresh_settings

_numbers = itertools.count()


@pytest.fixture(scope="package")
def live(kafka, redis_url, tmp_path_factory):
    settings = fresh_settings(kafka, redis_url, admin_token=ADMIN_TOKEN, client_token=CLIENT_TOKEN)
    with running_live(settings, tmp_path_factory.mktemp("stack")) as live:
        yield live


@pytest.fixture
def name(live):
    """A new experiment with the arms a and b."""
    return live.create(f"test-{next(_numbers)}")
