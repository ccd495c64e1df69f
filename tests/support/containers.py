"""Kafka and Redis from testcontainers, for machines where a Docker engine answers."""

import contextlib
import functools

from selector.local.java import KAFKA_VERSION
from selector.local.kafka import ONE_NODE
from selector.local.ports import HOST, free_port

KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"
REDIS_IMAGE = "redis:8"


@functools.cache
def docker_answers():
    """Whether an engine on this machine answers. The containers' ports are on its loopback."""
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.api.base_url.startswith("http+docker://local") and client.ping()
    except docker.errors.DockerException, OSError:
        return False


@contextlib.contextmanager
def kafka_container():
    port = free_port()
    properties = {
        **ONE_NODE,
        "listeners": "PLAINTEXT://:9092,CONTROLLER://:9093,INTERNAL://:9094",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port},INTERNAL://localhost:9094",
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT"
        ),
        "inter.broker.listener.name": "INTERNAL",
        "controller.quorum.voters": "1@localhost:9093",
    }
    env = {f"KAFKA_{k.upper().replace('.', '_')}": str(v) for k, v in properties.items()}
    with _container(KAFKA_IMAGE, 9092, port, "Kafka Server started").with_envs(**env):
        yield f"{HOST}:{port}"


@contextlib.contextmanager
def redis_container():
    port = free_port()
    with _container(REDIS_IMAGE, 6379, port, "Ready to accept connections"):
        yield f"redis://{HOST}:{port}"


def _container(image, inner_port, port, ready_line):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image)
    container.ports[f"{inner_port}/tcp"] = HOST, port  # `with_bind_ports` binds every address.
    return container.waiting_for(LogMessageWaitStrategy(ready_line))
