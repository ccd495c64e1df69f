"""The HTTP and gRPC peers as processes."""

import socket
import subprocess
import sys
from pathlib import Path

from selector.local.ports import HOST, free_port
from selector.local.process import Process

# As `adpick serve` sets it.
UVICORN = [
    "--loop=uvloop",
    "--http=httptools",
    "--ws=none",
    "--no-access-log",
    "--no-proxy-headers",
    "--no-server-header",
    "--timeout-keep-alive=120",
]


class _Listener(Process):
    def __init__(self, name, folder):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        super().__init__(name, self.arguments(name), folder)

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class HttpPeer(_Listener):
    """Named after its module in this package."""

    @property
    def url(self):
        return f"http://{self.address}"

    def arguments(self, name):
        app = f"{__package__}.{name}:app"
        flags = f"--host={HOST}", f"--port={self.port}", "--lifespan=off", *UVICORN
        return [sys.executable, "-m", "uvicorn", app, *flags]


class GoPeer(HttpPeer):
    """The Go runtime sees that it has one core, and sets GOMAXPROCS to match."""

    def __init__(self, folder):
        self._program = folder.absolute() / "go_http.bin"
        source = Path(__file__).with_name("go_http")
        subprocess.run(
            ["go", "build", "-buildvcs=false", "-o", self._program], cwd=source, check=True
        )
        super().__init__("go_http", folder)

    def arguments(self, name):
        return [str(self._program), self.address]


class GrpcPeer(_Listener):
    """Named after its kind of server."""

    def arguments(self, name):
        return [sys.executable, "-m", f"{__package__}.bare_grpc", name, self.address]


def http_peers(folder):
    return HttpPeer("fastapi_mabwiser", folder), HttpPeer("bare_asgi", folder)
