"""A running installation with tokens and gRPC, as an ad server sees it."""

import contextlib
import signal
from dataclasses import dataclass

import httpx

from selector import Client
from selector.local.adpick import Server, Worker
from selector.local.ports import free_port
from selector.local.process import running
from tests.support.stack import Stack
from tests.support.waiting import wait_for

ADMIN_TOKEN, CLIENT_TOKEN = "admin-secret", "client-secret"
SHOP_TOKEN = "shop-secret"
TOKENS = f'[tokens.shop]\ntoken = "{SHOP_TOKEN}"\nrole = "client"\nexperiments = "shop-*"'


@dataclass(frozen=True)
class Live:
    stack: Stack
    grpc: str

    @property
    def url(self):
        return self.stack.server.url

    def client(self, kind=Client, **options):
        return kind(self.url, **{"token": CLIENT_TOKEN, "refresh_s": 0.05, **options})

    def create(self, name, arms=("a", "b"), **options):
        spec = {"arms": arms, "stop_threshold": None, **options}
        self.stack.http.put(f"/v1/experiments/{name}", json=spec).raise_for_status()
        return name

    def operate(self, name, action, **body):
        self.stack.http.post(f"/v1/experiments/{name}/{action}", json=body).raise_for_status()

    def select(self, **request):
        return self.stack.http.post("/v1/select", json=request)

    def counts(self, name):
        arms = self.stack.http.get(f"/v1/experiments/{name}").json()["arms"]
        return sum(arm["impressions"] for arm in arms), sum(arm["clicks"] for arm in arms)

    def wait_for_counts(self, name, impressions, clicks):
        wait_for(lambda: self.counts(name) == (impressions, clicks))

    @contextlib.contextmanager
    def hanging(self):
        self.stack.server.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.stack.server.signal(signal.SIGCONT)


@contextlib.contextmanager
def running_live(settings, folder):
    port = free_port()
    server = Server(settings, folder, args=[f"--grpc-port={port}"])
    worker, admin = Worker(settings, folder), {"authorization": f"Bearer {ADMIN_TOKEN}"}
    http = httpx.Client(base_url=server.url, headers=admin, timeout=60, trust_env=False)
    with running(worker, server), http:
        yield Live(Stack(settings, http, worker, server), f"127.0.0.1:{port}")
