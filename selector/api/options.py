"""The flags of `adpick serve`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ServeOptions:
    host: str
    port: int
    grpc_port: int | None
    workers: int
    snapshot_file: Path | None
