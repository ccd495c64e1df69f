"""`adpick dev`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click
import msgspec
import platformdirs

from selector.cli.options import INPUTS, TOKENS, Command, with_settings
from selector.files import write_atomically
from selector.settings import Settings

if TYPE_CHECKING:
    from selector.local.stack import Broker, Stack

DEFAULTS = Settings.model_construct()


def broker_option(default: Broker) -> Callable[[Command], Command]:
    return click.option(
        "--broker",
        type=click.Choice(["apache", "memory"]),
        default=default,
        show_default=True,
        help="Apache Kafka, or an in-memory broker that needs no Java and keeps nothing.",
    )


def port_option(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--port",
        type=click.IntRange(0, 65_535),
        default=default,
        show_default=True,
        help="Port of the server. 0 takes a free port.",
    )


def _port(address: str) -> int:
    return urlsplit(address).port or 0


@click.command()
@port_option(_port(DEFAULTS.url))
@click.option("--grpc-port", type=click.IntRange(1, 65_535), help="Also serve gRPC on this port.")
@broker_option("apache")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=platformdirs.user_data_path("adpick") / "dev",
    show_default=True,
    help="Where Apache Kafka and Redis keep their data. Not used with --broker memory.",
)
@click.option(
    "--ready-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="When everything answers, write the addresses here as JSON.",
)
@click.option("--backends-only", is_flag=True, help="Start only Kafka and Redis.")
@with_settings("prefix", "shards", *INPUTS, *TOKENS)
def dev(
    settings: Settings,
    port: int,
    grpc_port: int | None,
    broker: Broker,
    data_dir: Path,
    ready_file: Path | None,
    backends_only: bool,
) -> None:
    """Run Kafka, Redis, a worker and a server on loopback, until Ctrl-C."""
    from selector.local.stack import Layout, interrupt_on_signals, local_stack

    layout = Layout(
        broker=broker,
        data_dir=data_dir if broker == "apache" else None,
        http_port=port,
        # On the default ports, other commands find them with no settings.
        kafka_port=port and _port(f"//{DEFAULTS.kafka}"),
        redis_port=port and _port(DEFAULTS.redis.get_secret_value()),
        backends_only=backends_only,
        server_args=[f"--grpc-port={grpc_port}"] if grpc_port else [],
    )
    interrupt_on_signals()
    click.echo("Starting...", err=True)
    with contextlib.suppress(KeyboardInterrupt), local_stack(settings, layout) as stack:
        addresses = {
            "http": None if backends_only else stack.settings.url,
            "kafka": stack.settings.kafka,
            "redis": stack.settings.redis.get_secret_value(),
        }
        click.echo(_greeting(stack, addresses, layout.data_dir))
        with _announced(ready_file, addresses) if ready_file else contextlib.nullcontext():
            stack.watch()


def _greeting(stack: Stack, addresses: dict[str, str | None], data_dir: Path | None) -> str:
    shown = {
        "Dashboard and API": addresses["http"],
        "Kafka": addresses["kafka"],
        "Redis": addresses["redis"],
        "Data": data_dir or "not kept",
        "Logs": addresses["http"] and stack.logs,
    }
    variables = {
        "URL": addresses["http"],
        "KAFKA": addresses["kafka"],
        "REDIS": addresses["redis"],
        "PREFIX": stack.settings.prefix != DEFAULTS.prefix and stack.settings.prefix,
    }
    lines = [f"  {label:<19}{value}" for label, value in shown.items() if value]
    export = " ".join(f"ADPICK_{name}={value}" for name, value in variables.items() if value)
    return "\n".join(
        ["adpick is ready. Ctrl-C stops it.", *lines, "For another terminal:", f"  export {export}"]
    )


@contextlib.contextmanager
def _announced(ready_file: Path, addresses: dict[str, str | None]) -> Iterator[None]:
    """The file appears whole, and is there only while everything runs."""
    write_atomically(ready_file, msgspec.json.encode(addresses))
    try:
        yield
    finally:
        ready_file.unlink(missing_ok=True)
