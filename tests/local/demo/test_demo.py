import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from selector.local.adpick import ADPICK
from selector.local.demo.market import TRUE_CTR
from tests.support.processes import Family

pytestmark = pytest.mark.services

ROOT = Path(__file__).parents[3]
PACKAGES = ("selector", "streams")


def unpacked_wheel(folder):
    """Builds from a copy, so that nothing is written to the checkout."""
    source = folder / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pyc*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    [wheel] = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and path.suffix != ".pyc"}


def test_the_demo_runs_from_a_wheel_to_its_verdict_and_leaves_nothing(tmp_path):
    site, elsewhere = unpacked_wheel(tmp_path), tmp_path / "elsewhere"
    assert files_in(site) == files_in(ROOT)
    elsewhere.mkdir()
    env = {"PYTHONPATH": site, "TMPDIR": elsewhere, "ADPICK_ADMIN_TOKEN": "for-another-server"}
    with Family([*ADPICK, "demo", "--json", "--seconds=240"], env, cwd=elsewhere) as demo:
        stdout, stderr = demo.finish()
    assert demo.head.returncode == 0
    report = json.loads(stdout.splitlines()[-1])
    assert report["state"] == "stopped"
    assert [arm["name"] for arm in report["arms"]] == list(TRUE_CTR)
    assert f"Verdict: {report['winner']} wins" in stderr
    assert f"earned {report['clicks']:,} clicks" in stderr
    assert list(elsewhere.iterdir()) == []


def test_ctrl_c_in_the_middle_of_the_traffic_leaves_nothing(tmp_path):
    with Family([*ADPICK, "demo"], {"TMPDIR": tmp_path}) as demo:
        lines = iter(demo.head.stdout.readline, "")
        url = next(match[1] for line in lines if (match := re.match(r"Dashboard: (\S+)", line)))
        next(line for line in lines if "traffic" in line)
        assert httpx.get(f"{url}v1/experiments/home").is_success
        assert len(demo.members()) > 3
        os.killpg(demo.head.pid, signal.SIGINT)  # As a terminal sends it.
        _, stderr = demo.finish()
    assert "Traceback" not in stderr
    assert list(tmp_path.iterdir()) == []
