"""The reference names all that the code has, and the manual's links lead somewhere."""

import re
from pathlib import Path
from typing import get_args

import pytest

from selector.analysis.report.schema import WarningKind
from selector.cli.main import COMMANDS
from selector.cli.serve import serve
from selector.experiments.experiment import ArmSpec, Spec
from selector.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def rules():
    return re.findall(r"alert: (\w+)", (ROOT / "deploy" / "alerts.yml").read_text())


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("reference.md", list(COMMANDS)),
        ("reference.md", [name.upper() for name in Settings.model_fields]),
        ("reference.md", Spec.__struct_fields__ + ArmSpec.__struct_fields__),
        ("operations.md", get_args(WarningKind)),
        ("operations.md", rules()),
    ],
)
def test_every_name_in_the_code_is_on_its_page(page, names):
    assert set(names) <= set(re.findall(r"`(\w+)", prose(ROOT / "docs" / page)))


def test_the_server_has_a_flag_for_each_setting_that_moves_its_events():
    flags = {option.name for option in serve.params}
    moving = ("_topic", "_map", "_filter", "_registry")
    assert {name for name in Settings.model_fields if name.endswith(moving)} <= flags


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
