"""A Redis primary with a replica, found through an address that moves or through Sentinel."""

import contextlib

from redis import Redis

from selector.local.ports import HOST, free_port
from selector.local.process import Process, running
from selector.local.redis import RedisServer, redis_program
from tests.support.waiting import wait_for

SERVICE = "ads"


def client(node, **options):
    return Redis(HOST, node.port, single_connection_client=True, **options)


def role(node):
    with client(node) as redis:
        return redis.info("replication")["role"]


def follow(replica, primary):
    """Returns once the replica has caught up."""
    with client(replica) as redis:
        redis.replicaof(HOST, primary.port)
    wait_in_sync(primary)


def wait_in_sync(primary):
    with client(primary) as redis:
        wait_for(lambda: redis.info("replication").get("slave0", {}).get("state") == "online")


def switch_over(primary, replica):
    """The planned kind, which loses nothing."""
    with client(primary) as redis:
        redis.execute_command("FAILOVER", "TO", HOST, replica.port)
        wait_for(lambda: redis.info("replication")["master_failover_state"] == "no-failover")
    assert role(replica) == "master"


@contextlib.contextmanager
def pair(folder):
    nodes = [RedisServer(folder / name, config={"repl-diskless-sync-delay": 0}) for name in "ab"]
    with running(*nodes):
        follow(nodes[1], nodes[0])
        yield nodes


class Sentinel(Process):
    def __init__(self, folder, primary_port, *directives):
        path = folder / "sentinel.conf"
        folder.mkdir()
        lines = [
            f"bind {HOST}",
            f"sentinel monitor {SERVICE} {HOST} {primary_port} 1",
            f"sentinel down-after-milliseconds {SERVICE} 2000",
            f"sentinel failover-timeout {SERVICE} 5000",
            *directives,
        ]
        path.write_text("\n".join(lines))
        super().__init__("Sentinel", [redis_program(), str(path), "--sentinel"], folder)

    def is_ready(self):
        return "+monitor" in self.output()


@contextlib.contextmanager
def sentinel_url(folder, primary):
    """Its first sentinel is down."""
    port = free_port()
    with Sentinel(folder / "watch", primary.port, f"port {port}", "requirepass watch") as sentinel:
        wait_for(lambda: "+slave" in sentinel.output())
        hosts = f"{HOST}:{free_port()},{HOST}:{port}"
        yield f"redis+sentinel://{hosts}/{SERVICE}?sentinel_password=watch"
