"""A Redis server on loopback."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from selector.local.cache import from_conda_forge
from selector.local.ports import HOST, free_port
from selector.local.process import Process


def redis_program() -> str:
    return (
        shutil.which("redis-server")
        or shutil.which("valkey-server")
        or str(from_conda_forge("valkey", "valkey-server>=8") / "bin/valkey-server")
    )


class RedisServer(Process):
    """`config` holds redis.conf directives. Without any, it keeps nothing on disk."""

    def __init__(
        self, folder: Path, port: int | None = None, config: Mapping[str, object] | None = None
    ) -> None:
        self.port = port or free_port()
        self.url = f"redis://{HOST}:{self.port}"
        directives = {
            "bind": HOST,
            "port": self.port,
            "dir": folder.absolute(),
            "save": "",
            "maxmemory-policy": "noeviction",
            "cluster-port": free_port(),
            **(config or {}),
        }
        flags = [part for key, value in directives.items() for part in (f"--{key}", str(value))]
        super().__init__("Redis", [redis_program(), *flags], folder)

    def is_ready(self) -> bool:
        return "Ready to accept connections" in self.output()
