"""adpick's own worker and server as child processes."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import httpx

from selector.local.ports import HOST, free_port
from selector.local.process import Process
from selector.settings import Settings

# -P keeps a folder named `selector` or `streams` in the working directory from shadowing ours.
ADPICK = (sys.executable, "-P", "-m", "selector")


class _Service(Process):
    subcommand: ClassVar[str]

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        port: int | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.port = port or free_port()
        self.url = f"http://{HOST}:{self.port}"
        command = [*ADPICK, self.subcommand, f"--port={self.port}", *args]
        # What the settings leave unset must not reach the child from our own environment.
        unset = {f"ADPICK_{name.upper()}": "" for name in Settings.model_fields}
        variables = {**unset, **settings.environ(), **(env or {})}
        super().__init__(type(self).__name__, command, folder, variables)
        self.log = self.log.with_stem(f"{self.log.stem}-{self.port}")

    def is_ready(self) -> bool:
        try:
            # There is no TLS here, and loading the trusted roots costs more than the request.
            return httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False


class Worker(_Service):
    subcommand = "worker"


class Server(_Service):
    subcommand = "serve"
