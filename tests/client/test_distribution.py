"""The light SDK, built from this tree and installed in a clean environment."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.client.live import CLIENT_TOKEN

ROOT = Path(__file__).parents[2]
LIGHT, FULL = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT / "sdk", ROOT)
)


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def pip(*arguments):
    run(sys.executable, "-m", "pip", "-q", *arguments, "--no-deps", "--no-index")


@pytest.fixture
def installed(tmp_path):
    """Its declared libraries are linked from this environment, so that nothing is downloaded."""
    shutil.copytree(ROOT / "sdk", tmp_path / "source")
    pip("wheel", "--no-build-isolation", "-w", tmp_path, tmp_path / "source")
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    pip("--python", python, "install", "--no-compile", wheel)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    for line in LIGHT["dependencies"]:
        library = metadata.distribution(Requirement(line).name)
        for top in {file.parts[0] for file in library.files} - {".."}:
            (site / top).symlink_to(library.locate_file(top))
    return python, site, wheel


def test_its_version_and_bounds_are_the_full_distribution_s():
    assert (LIGHT["version"], LIGHT["requires-python"]) == (
        FULL["version"],
        FULL["requires-python"],
    )
    assert set(LIGHT["dependencies"]) <= set(FULL["dependencies"])


def test_it_serves_alone_and_gives_way_to_the_full_distribution(live, name, installed):
    python, site, wheel = installed
    serve = (
        "from selector import AsyncClient, Client\n"
        f"with Client({live.url!r}, token={CLIENT_TOKEN!r}) as client:\n"
        f"    decision = client.select({name!r}, ['a'], context={{'k': 1}})\n"
        "    client.impression(decision)\n"
        "    client.click(decision.decision_id)"
    )
    run(python, "-I", "-c", serve)
    live.wait_for_counts(name, 1, 1)

    assert not [file for file in zipfile.ZipFile(wheel).namelist() if file.startswith("selector/")]
    where = "import selector.errors; print(selector.errors.__file__)"
    (site / "editable.pth").write_text(str(ROOT))
    assert run(python, "-I", "-c", where) == str(ROOT / "selector/errors.py")
    (site / "selector").symlink_to(ROOT / "selector")
    assert run(python, "-I", "-c", where) == str(site / "selector/errors.py")
