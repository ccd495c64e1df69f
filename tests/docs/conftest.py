import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.services import fresh_settings
from tests.support.stack import running_stack
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'```(sh|python|toml)(?: title="(.*?)")?\n(.*?)```', re.S)


class Page:
    """A page's code as it stands, but for the server's address. A block with a title is a file."""

    def __init__(self, name, stack, folder):
        text = (ROOT / "docs" / name).read_text(encoding="utf-8")
        self.stack, self.folder, self.steps = stack, folder, []
        for language, title, code in BLOCK.findall(text):
            code = code.replace("http://127.0.0.1:8000", stack.settings.url)
            if title:
                (folder / title).write_text(code, encoding="utf-8")
            else:
                self.steps.append(
                    ["sh", "-ec", code] if language == "sh" else ["python", "-c", code]
                )

    def step(self):
        """Runs the next block, and returns what it printed."""
        found = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
        }
        environment = os.environ | self.stack.settings.environ() | found
        return subprocess.check_output(
            self.steps.pop(0), cwd=self.folder, env=environment, text=True
        )

    def report(self, name, until=bool):
        def ready():
            reply = self.stack.http.get(f"/v1/experiments/{name}")
            return reply.is_success and until(reply.json()) and reply.json()

        return wait_for(ready)


@pytest.fixture(scope="package")
def shared_stack(kafka, redis_url, tmp_path_factory):
    with running_stack(fresh_settings(kafka, redis_url), tmp_path_factory.mktemp("docs")) as stack:
        yield stack


@pytest.fixture
def page(shared_stack, tmp_path):
    opened = []

    def open_page(name):
        opened.append(Page(name, shared_stack, tmp_path))
        return opened[-1]

    yield open_page
    assert not any(page.steps for page in opened), "a block of the page was not run"
