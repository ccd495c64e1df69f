"""Runs the benchmarks in turn. One that fails is reported, and the others still run."""

import contextlib
import importlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

import click

from benchmarks.rig import cores
from benchmarks.rig.printing import print_figures, print_summary

DEFAULT = {
    "ingest": "ingest:beside_peers",
    "ingest-many": "ingest:many_experiments",
    "ingest-mapped": "inputs:ingest",
    "events": "inputs:post",
    "freshness": "freshness:run",
    "pbest": "pbest:run",
    "scale": "scale:run",
    "many-arms": "scale:many_arms",
    "apply": "control:apply",
    "history": "control:history",
    "idle": "idle:run",
    "http": "http_rate:run",
    "latency": "http_latency:run",
    "grpc": "grpc_rate:run",
    "sdk": "sdk:run",
    "requests": "request_kinds:run",
    "context": "context_figures:run",
    "offline": "offline:run",
    "startup": "startup:run",
}
BENCHMARKS = DEFAULT | {"ingest-alone": "ingest:alone", "soak": "soak:run", "export": "export:run"}


def attempt(name, rig):
    """Keeps the figures that came before a failure."""
    module, function = BENCHMARKS[name].split(":")
    figures, error, began = [], None, time.monotonic()
    try:
        for figure in getattr(importlib.import_module(f"benchmarks.{module}"), function)(rig):
            figures.append(figure.summary())
    except Exception as failure:
        traceback.print_exc()
        error = f"{type(failure).__name__}: {failure}"
    return {"figures": figures, "error": error, "took_s": round(time.monotonic() - began)}


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that the benchmarks work.")
@click.option("--experiments", type=click.IntRange(100), help="In scale.  [default: 100000]")
@click.option("--json", "file", type=click.Path(dir_okay=False, path_type=Path), help="Save here.")
def main(names, quick, experiments, file):
    """Measures adpick and its peers on one core, with the load and Kafka on the others.

    With no name, runs all but ingest-alone (ingest without the peers), soak (ten minutes) and
    export (ten million rows).
    It exits with 1 if a benchmark fails, but not for a missed target.
    """
    cores.leave_measured_core()  # Before any library starts its threads.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Start-up is timed with cached bytecode.
    from benchmarks.rig.services import Rig
    from selector.local.stack import interrupt_on_signals

    interrupt_on_signals()
    results = {"version": 1, "quick": quick, "machine": cores.machine(), "benchmarks": {}}
    with contextlib.closing(Rig(quick, experiments)) as rig:
        for name in names or DEFAULT:
            results["benchmarks"][name] = outcome = attempt(name, rig)
            print_figures(name, outcome)
            if file:
                file.write_text(json.dumps(results, indent=1))
    print_summary(results)
    sys.exit(any(outcome["error"] for outcome in results["benchmarks"].values()))


main(prog_name="python -m benchmarks")
