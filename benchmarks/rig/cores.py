"""One core is for what is measured. The load, Kafka and this process keep to the others."""

import contextlib
import os
import platform
import re
import sys
from pathlib import Path

import psutil

if not hasattr(os, "sched_getaffinity"):
    sys.exit("The benchmarks pin processes to cores, which needs Linux.")

_ALL = sorted(os.sched_getaffinity(0))
MEASURED, OTHERS = _ALL[:1], _ALL[1:] or _ALL


def leave_measured_core():
    os.sched_setaffinity(0, OTHERS)


@contextlib.contextmanager
def measured_core():
    """This thread runs there, and what it starts meanwhile stays there."""
    os.sched_setaffinity(0, MEASURED)
    try:
        yield
    finally:
        leave_measured_core()


@contextlib.contextmanager
def measured(process):
    """Runs a `Process` on the measured core."""
    try:
        with measured_core():
            process.launch()
        process.wait_ready()
        yield process
    finally:
        process.kill()


@contextlib.contextmanager
def unmeasured(process):
    try:
        process.start()
        yield process
    finally:
        process.kill()


def cpu_s(*processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def resident_bytes(process):
    return psutil.Process(process.pid).memory_info().rss


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(_ALL),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "load_at_start": round(os.getloadavg()[0], 1),
    }
