"""An HTTP server's peak rate, under wrk."""

import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import msgspec

from benchmarks.rig.figures import check
from selector.local.cache import from_conda_forge

CONNECTIONS = 32


def peak_rate(url, bodies, seconds, token=None):
    """Requests a second. One reply is read in full, and every status is checked."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    _check_reply(url, bodies[0], headers)
    program = shutil.which("wrk") or from_conda_forge("wrk", "wrk") / "bin/wrk"
    script = Path(__file__).with_name("post.lua")
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", "-s", script]
    flags += [f"--header={name}: {value}" for name, value in headers.items()]
    shuffled = random.sample(bodies, len(bodies))  # Or each run would repeat the last one's.
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(msgspec.json.Encoder().encode_lines(shuffled))
        output = subprocess.check_output([program, *flags, url, "--", file.name], text=True)
    summary = json.loads(output.splitlines()[-1])
    check(summary["requests"] and not summary["errors"], f"wrk on {url}: {summary}")
    return summary["requests"] / summary["seconds"]


def _check_reply(url, body, headers):
    response = httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60)
    reply = response.raise_for_status().json()
    decisions = reply.get("decisions", [reply])
    check(len(decisions) == len(body.get("requests", [body])), f"{url} left out decisions")
    check(all("arm" in decision for decision in decisions), f"{url} answered {reply}")
