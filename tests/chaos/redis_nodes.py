"""A Redis to break: one server behind a proxy that can lose a reply, a pair, or a cluster."""

import contextlib
import socket
import socketserver
import threading
from types import SimpleNamespace

from selector.local.ports import HOST
from selector.local.process import running
from selector.local.redis import RedisServer
from tests.support import replicas
from tests.support.replicas import client
from tests.support.waiting import wait_for

SLOTS = 16_384


class LossyProxy(socketserver.ThreadingTCPServer):
    """While `to_lose` is above zero, a shard's commit reaches Redis and its reply never returns."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((HOST, 0), _Connection)
        self.target, self.to_lose = (HOST, port), 0
        self.url = f"redis://{HOST}:{self.server_address[1]}"

    def point_at(self, node):
        """As a name in DNS moves: connections that are open stay where they are."""
        self.target = HOST, node.port


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.doomed = False
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as redis:
            for end in (redis, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.replies, args=(redis,), daemon=True).start()
            while request := self.request.recv(1 << 20):
                if self.server.to_lose > 0 and b"APPEND" in request:
                    self.doomed = True
                redis.sendall(request)
            redis.shutdown(socket.SHUT_RDWR)

    def replies(self, redis):
        with contextlib.suppress(OSError):
            while (reply := redis.recv(1 << 20)) and not self.doomed:
                self.request.sendall(reply)
        self.server.to_lose -= self.doomed
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def proxy_to(node):
    with LossyProxy(node.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@contextlib.contextmanager
def single(folder):
    with RedisServer(folder) as node, proxy_to(node) as proxy:
        yield [node], proxy


@contextlib.contextmanager
def replicated(folder):
    with replicas.pair(folder) as nodes, proxy_to(nodes[0]) as proxy:
        yield nodes, proxy


@contextlib.contextmanager
def under_sentinel(folder):
    with replicas.pair(folder) as nodes, replicas.sentinel_url(folder, nodes[0]) as url:
        yield nodes, SimpleNamespace(url=url)


@contextlib.contextmanager
def cluster(folder):
    nodes = [RedisServer(folder / str(n), config={"cluster-enabled": "yes"}) for n in range(3)]
    with running(*nodes):
        for n, node in enumerate(nodes):
            with client(node) as redis, client(nodes[0]) as first:
                slots = n * SLOTS // 3, (n + 1) * SLOTS // 3 - 1
                redis.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
                bus = first.config_get("cluster-port")["cluster-port"]
                redis.execute_command("CLUSTER", "MEET", HOST, nodes[0].port, bus)
        wait_for(lambda: all(map(_cluster_is_up, nodes)))
        yield nodes, None


def _cluster_is_up(node):
    with client(node) as redis:
        return b"cluster_state:ok" in redis.execute_command("CLUSTER", "INFO")
