"""Ports on loopback."""

import random
import socket

HOST = "127.0.0.1"

# Below the range that the system gives to outgoing connections, one of which could otherwise
# take a server's port while it starts or restarts.
_unused = random.SystemRandom().sample(range(12_000, 32_000), 20_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that is free now, and that this process has not been given before."""
    return next(filter(is_free, iter(_unused.pop, None)))


def port_or_free(preferred: int) -> int:
    return preferred if preferred and is_free(preferred) else free_port()
