"""adpick's own worker and server as child processes."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from selector.client.connection import Connection
from selector.errors import AdpickError
from selector.local.ports import HOST, free_port
from selector.local.process import Process
from selector.settings import Settings

# -P keeps a folder named `selector` or `streams` in the working directory from shadowing ours.
ADPICK = (sys.executable, "-P", "-m", "selector")


class _Subcommand(Process):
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
            Connection(self.url).request("GET", "/readyz", timeout_s=5)
        except AdpickError:
            return False
        return True


class Worker(_Subcommand):
    subcommand = "worker"


class Server(_Subcommand):
    subcommand = "serve"
