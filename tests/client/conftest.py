import itertools

import pytest

from tests.client.live import ADMIN_TOKEN, CLIENT_TOKEN, TOKENS, running_live
from tests.support.services import fresh_settings

_numbers = itertools.count()


@pytest.fixture(scope="package")
def live(kafka, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (file := folder / "tokens.toml").write_text(TOKENS)
    tokens = {"admin_token": ADMIN_TOKEN, "client_token": CLIENT_TOKEN, "tokens_file": file}
    with running_live(fresh_settings(kafka, redis_url, **tokens), folder) as live:
        yield live


@pytest.fixture
def name(live):
    """A new experiment with the arms a and b."""
    return live.create(f"test-{next(_numbers)}")
