"""HTTP select's latency at half of its peak rate, while events keep changing the policy.

The worker, Redis and Kafka share cores with the load generator, so at ordinary priority their time
slices count as a server's latency. Each figure is taken again with the generator and the servers at
real-time priority, if this user may set it. The bare handler's is the floor, and the same events
flow for the peers.
"""

import contextlib
import os
from functools import partial

import httpx
import numpy as np

from benchmarks.peers.servers import http_peers
from benchmarks.rig.cores import measured, unmeasured
from benchmarks.rig.figures import Figure, check, in_turn, ratio
from benchmarks.rig.open_loop import latencies_s
from benchmarks.rig.stream import streaming
from benchmarks.rig.traffic import Traffic, many
from benchmarks.rig.wrk import peak_rate

EXPERIMENTS, BODY = many(1, 4), {"experiment": "slot-0"}
EVENTS_PER_S = 2000
NEAR_PEAK = 0.8  # At its very peak a server's queue grows without end, which would flatter us.


def run(rig):
    with contextlib.ExitStack() as exits:
        adpick = exits.enter_context(rig.installation(EXPERIMENTS, place=unmeasured))
        exits.enter_context(unmeasured(adpick.worker))
        servers = adpick.server, *http_peers(rig.folder)
        ours, fastapi, bare = (exits.enter_context(measured(server)) for server in servers)
        adpick.await_reported(sent := Traffic(adpick.settings, EXPERIMENTS).send(10_000))
        half, peer_peak = _peak(rig, ours) / 2, _peak(rig, fastapi)
        peer_rate = min(half, NEAR_PEAK * peer_peak)
        bare_rate = min(half, NEAR_PEAK * _peak(rig, bare))
        loads = {
            f"adpick at {half:,.0f}/s, half its peak": partial(_learning, rig, ours, half),
            f"FastAPI + MABWiser at {peer_rate:,.0f}/s": partial(_ms, rig, fastapi, peer_rate),
            f"bare ASGI handler at {bare_rate:,.0f}/s": partial(_ms, rig, bare, bare_rate),
            f"adpick at the peer's {peer_rate:,.0f}/s": partial(_learning, rig, ours, peer_rate),
        }
        with streaming(adpick, EXPERIMENTS, EVENTS_PER_S, 300) as stream:
            samples = {"ordinary priority": in_turn(rig.rounds, loads)}
            with _urgent(0, ours.pid, fastapi.pid, bare.pid) as urgent:
                samples |= {"real-time": in_turn(rig.rounds, loads)} if urgent else {}
            stream.finish(sent)
        adpick.await_counted(sent)
    yield Figure("real-time priority (1 if it could be set)", "", [int(urgent)])
    for priority, each in samples.items():
        yield from _figures(priority, each)


@contextlib.contextmanager
def _urgent(*pids):
    def schedule(policy, priority):
        for pid in pids:
            os.sched_setscheduler(pid, policy, os.sched_param(priority))

    try:
        schedule(os.SCHED_FIFO, 1)
    except PermissionError:
        yield False
        return
    try:
        yield True
    finally:
        schedule(os.SCHED_OTHER, 0)


def _figures(priority, samples):
    tails = []
    for load, rounds in samples.items():
        name, (medians, p99s) = f"{priority}: {load}", zip(*rounds, strict=True)
        tails.append(Figure(f"{name}: p99", "ms", p99s, at_most=None if tails else 1))
        yield from (Figure(f"{name}: p50", "ms", medians), tails[-1])
    name = f"{priority}: p99 at half our peak / FastAPI + MABWiser's"
    yield ratio(name, tails[0], tails[1], at_most=0.5)


def _peak(rig, server):
    return peak_rate(f"{server.url}/v1/select", [BODY], rig.size(2, 1))


def _ms(rig, server, rate):
    seconds = latencies_s(server.port, "/v1/select", BODY, rate, rig.size(2, 1))
    return np.percentile(seconds, [50, 99]) * 1000


def _learning(rig, server, rate):
    def policy():
        url = f"{server.url}/v1/experiments/slot-0/policy"
        return httpx.get(url, trust_env=False).raise_for_status().headers["etag"]

    before, percentiles = policy(), _ms(rig, server, rate)
    check(rig.quick or policy() != before, "the policy did not change under load")
    return percentiles
