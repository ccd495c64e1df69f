import json

import pytest
from click.testing import CliRunner

from selector.cli.main import main


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


class Command:
    """Runs `adpick` in this process."""

    def __call__(self, *arguments):
        return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)

    def json(self, *arguments):
        result = self(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def refusal(self, *arguments):
        result = self(*arguments)
        assert result.exit_code != 0 and not result.stdout
        return result.stderr


@pytest.fixture
def adpick():
    return Command()
