import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
NUMBER = re.compile(r"\d[\d,]*\.?\d*")


def figures(text):
    return [float(number.replace(",", "")) for number in NUMBER.findall(text)]


@pytest.mark.parametrize("page", ["tables", "allocate", "evaluate"])
def test_the_example_prints_what_the_page_shows(adpick, monkeypatch, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    command, shown = re.search(r"```console\n\$ adpick (.*?)\n(.*?)```", text, re.S).groups()
    monkeypatch.chdir(ROOT)
    printed = adpick(*shlex.split(command)).stdout
    assert re.findall("[A-Za-z]+", printed) == re.findall("[A-Za-z]+", shown)
    # Another NumPy may draw other numbers from the same seed.
    assert figures(printed) == pytest.approx(figures(shown), rel=0.05, abs=0.11)


def test_the_replay_example_publishes_its_log(adpick, monkeypatch, settings):
    text = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8")
    command = re.search(r"^adpick (replay .*)", text, re.M)[1].split()
    monkeypatch.chdir(ROOT)
    done = adpick.json(*command, "--kafka", settings.kafka, "--prefix", settings.prefix)
    assert (done["new"], done["arms"]) == (2000, 3)
