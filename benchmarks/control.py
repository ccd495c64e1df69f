"""The changes API at scale: many experiments at once, and a long history beside selects."""

import contextlib
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import urllib3

from benchmarks.rig.cores import cpu_s, measured, unmeasured
from benchmarks.rig.figures import Figure, check
from benchmarks.rig.selects import Selects
from benchmarks.rig.traffic import many, spec
from selector.local.adpick import ADPICK


def apply(rig):
    crowd = {f"camp-{n}": spec(4 + n % 7) for n in range(rig.experiments)}
    (file := rig.folder / "crowd.json").write_text(json.dumps(crowd))
    with rig.installation({}, place=unmeasured) as adpick, measured(adpick.server) as server:
        env = os.environ | {"ADPICK_URL": server.url}
        began, used_s = time.monotonic(), cpu_s(server)
        done = subprocess.run([*ADPICK, "apply", file], capture_output=True, env=env)
        took_s, used_s = time.monotonic() - began, cpu_s(server) - used_s
    check(done.stdout.count(b"created") == len(crowd), done.stderr)
    yield Figure(f"`adpick apply` of {len(crowd):,}", "s", [took_s], at_most=60)
    yield Figure("its server, in CPU time", "s", [used_s])


def history(rig):
    revisions = rig.size(1000, 10)
    with rig.installation(many(1, 4), place=unmeasured) as adpick, measured(adpick.server):
        url = f"{adpick.server.url}/v1/experiments/wide"
        for n in range(revisions):
            arms = [{"name": arm, "payload": f"s3://models/{arm}/{n}"} for arm in range(300)]
            body = {"arms": [arm | {"keep_data": True} for arm in arms]}
            check(urllib3.request("PUT", url, json=body, timeout=60).status == 200, "a PUT failed")
        with contextlib.closing(Selects(adpick.server)) as selects, ThreadPoolExecutor() as pool:
            _select_ms(selects)
            reading = pool.submit(urllib3.request, "GET", f"{url}/history", timeout=60)
            delays_ms = [_select_ms(selects)]
            while not reading.done():
                delays_ms.append(_select_ms(selects))
    check(len(reading.result().json()["history"]) == revisions, "the history is not whole")
    name = f"a select, while {revisions:,} wide revisions are read"
    yield Figure(f"{name}: p99", "ms", [np.percentile(delays_ms, 99)])
    yield Figure(f"{name}: the slowest", "ms", [max(delays_ms)], at_most=10)


def _select_ms(selects):
    began = time.monotonic()
    selects.decisions(["slot-0"])
    return 1000 * (time.monotonic() - began)
