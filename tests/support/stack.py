"""A worker and a server, as real processes."""

import contextlib
from dataclasses import dataclass

import httpx

from selector.local.adpick import Server, Worker
from selector.local.process import running
from selector.settings import Settings


@dataclass(frozen=True)
class Stack:
    settings: Settings  # Its `url` is the server's.
    http: httpx.Client
    worker: Worker
    server: Server


@contextlib.contextmanager
def running_stack(settings, folder):
    worker, server = Worker(settings, folder), Server(settings, folder)
    http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
    with running(worker, server), http:
        try:
            yield Stack(settings.model_copy(update={"url": server.url}), http, worker, server)
        finally:
            print(worker.output(), server.output())  # pytest shows it when the test fails.
