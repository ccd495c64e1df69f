"""Runs the app under uvicorn, in one process or several."""

import contextlib
import functools
import ipaddress
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from selector.api.access import Tokens
from selector.api.components import ServeOptions
from selector.api.http.app import create_app
from selector.api.http.protocol import KEEP_ALIVE_S, SelectProtocol
from selector.errors import AdpickError
from selector.kafka.clients import client_options
from selector.logs import configure_logs
from selector.settings import Settings
from selector.store.connection import connect

_BACKLOG = 2048  # uvicorn's default.
_LAME_DUCK_S = 1  # Replies say "Connection: close" for this long before connections are dropped.
_DRAIN_S = 15  # With the above and gRPC's drain, under Kubernetes' default grace period of 30 s.


def serve(settings: Settings, options: ServeOptions, on_bound: Callable[[str], None]) -> None:
    """Serves until SIGTERM or Ctrl-C. `on_bound` is given the URL."""
    configure_logs()
    # After draining, uvicorn raises the signal again, for the handler that it found.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _check(settings, options)
    config = _config(settings, options)
    with (
        _listen(settings, options.host, options.port) as listener,
        contextlib.suppress(KeyboardInterrupt),
    ):
        host, port = listener.getsockname()[:2]
        on_bound(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        if options.workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            _supervise(config, listener)


def _check(settings: Settings, options: ServeOptions) -> None:
    """Raises here, once, what would fail in each process as it starts."""
    connect(settings)
    client_options(settings)
    if options.grpc_port == options.port:
        raise AdpickError("--grpc-port and --port must differ")
    if options.grpc_port is not None:
        _listen(settings, options.host, options.grpc_port).close()


def _supervise(config: uvicorn.Config, listener: socket.socket) -> None:
    with tempfile.TemporaryDirectory(prefix="adpick-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        supervisor = Multiprocess(config, [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise AdpickError("a server process failed to start")


def _config(settings: Settings, options: ServeOptions) -> uvicorn.Config:
    return uvicorn.Config(
        functools.partial(_app, settings, options),
        factory=True,
        interface="asgi3",
        workers=options.workers,
        loop="uvloop",
        http=SelectProtocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_lame_duck=_LAME_DUCK_S,
        timeout_graceful_shutdown=_DRAIN_S,
        timeout_worker_healthcheck=60,  # A busy machine can take more than uvicorn's 5 s.
    )


def _app(settings: Settings, options: ServeOptions) -> Any:
    configure_logs()
    # A thread that computes a report gives up the GIL within this time, not Python's 5 ms.
    sys.setswitchinterval(0.0001)
    return create_app(settings, options)


def _listen(settings: Settings, host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if there are both.
        if not ipaddress.ip_address(address[0]).is_loopback and not Tokens(settings).both_set:
            raise AdpickError(
                f"{host} can be reached from other machines: set ADPICK_CLIENT_TOKEN "
                "(for select and events) and ADPICK_ADMIN_TOKEN (for changes)"
            )
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise AdpickError(f"cannot listen on {host}:{port}: {error}") from None
