"""Times a command from its start to its exit."""

import subprocess
import time

from benchmarks.rig.cores import measured_core
from benchmarks.rig.figures import check


def timed(command, env=None):
    """Its seconds on the measured core, and what it printed."""
    with measured_core():
        began = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
        took = time.monotonic() - began
    check(done.returncode == 0, f"{command} failed: {done.stderr[-500:]}")
    return took, done.stdout
