"""HTTP latency at a fixed rate, which wrk cannot hold.

A request's time runs from when it was due, not from when it could be sent, so a stall counts
against every request that it delays: there is no coordinated omission.
"""

import contextlib
import gc
import json
import select
import socket
import time
from collections import deque

from benchmarks.rig.figures import check
from benchmarks.rig.wrk import CONNECTIONS
from selector.local.ports import HOST

_PATIENCE_S = 30


def latencies_s(port, path, body, rate, seconds):
    text = json.dumps(body)
    request = (
        f"POST {path} HTTP/1.1\r\nHost: {HOST}:{port}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(text)}\r\n\r\n{text}"
    ).encode()
    with contextlib.ExitStack() as exits:
        connections = [
            exits.enter_context(socket.create_connection((HOST, port))) for _ in range(CONNECTIONS)
        ]
        gc.disable()
        exits.callback(gc.enable)
        return _drive(deque(connections), request, rate, max(int(rate * seconds), 1))


def _drive(idle, request, rate, total):
    began, sent, waiting, latencies = time.perf_counter(), 0, {}, []
    while len(latencies) < total:
        timeout = _PATIENCE_S
        if idle and sent < total:
            due = began + sent / rate
            if (timeout := due - time.perf_counter()) <= 0:
                connection = idle.popleft()
                connection.sendall(request)
                waiting[connection], sent, timeout = (due, b""), sent + 1, 0
        readable = select.select(waiting, (), (), timeout)[0]
        check(readable or timeout < _PATIENCE_S, "the server stopped answering")
        for connection in readable:
            due, reply = waiting.pop(connection)
            if _complete(reply := reply + _receive(connection)):
                latencies.append(time.perf_counter() - due)
                idle.append(connection)
            else:
                waiting[connection] = due, reply
    return latencies


def _receive(connection):
    check(data := connection.recv(65536), "the server closed a connection")
    return data


def _complete(reply):
    """A decision is a flat JSON object, so its only closing brace ends the reply."""
    check(reply.startswith(b"HTTP/1.1 200"), reply)
    return reply.endswith(b"}")
