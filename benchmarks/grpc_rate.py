"""gRPC select, per CPU-second of the server: Python callers on one core cannot saturate it."""

import contextlib
import subprocess
import sys
from functools import partial

from benchmarks.peers.servers import GrpcPeer
from benchmarks.rig.cores import cpu_s, measured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.traffic import many
from selector.local.ports import HOST, free_port

CALLERS = 2
STREAM = "adpick, SelectStream"


def run(rig):
    calls, port = rig.size(4000, 500), free_port()
    with contextlib.ExitStack() as exits:
        server = exits.enter_context(rig.trained(many(1, 4), 10_000)).server
        server.command.append(f"--grpc-port={port}")
        ours = partial(_rate, exits.enter_context(measured(server)), f"{HOST}:{port}")
        measures = {"adpick": partial(ours, calls)}
        for kind in ("asyncio", "threads"):
            peer = exits.enter_context(measured(GrpcPeer(kind, rig.folder)))
            measures[f"bare grpcio handler, {kind}"] = partial(_rate, peer, peer.address, calls)
        measures["adpick, batches of 100"] = partial(ours, calls // 10, 100)
        measures[STREAM] = partial(ours, 4 * calls, 0)
        samples = in_turn(rig.rounds, measures)
    figures = [
        Figure(name, "decisions/CPU-s", rates, at_least=25_000 if name == STREAM else None)
        for name, rates in samples.items()
    ]
    yield from figures
    best = max(figures[1:3], key=lambda figure: figure.median)
    yield ratio("adpick / the faster bare handler", figures[0], best, at_least=0.8)


def _rate(server, address, calls, batch=1):
    command = [sys.executable, "-m", "benchmarks.rig.grpc_calls", address, str(calls), str(batch)]
    before = cpu_s(server)
    callers = [subprocess.Popen(command) for _ in range(CALLERS)]
    exit_codes = [caller.wait() for caller in callers]
    check(not any(exit_codes), "a gRPC caller failed")
    return CALLERS * calls * (batch or 1) / (cpu_s(server) - before)
