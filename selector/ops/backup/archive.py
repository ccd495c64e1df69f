"""A backup's file: a ZIP of a manifest, the control topic's records and each shard."""

import contextlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec
from msgspec import Struct

from selector.errors import AdpickError
from selector.store.copies import ShardCopy

FORMAT = 2
MANIFEST, CONTROL, SHARD = "manifest.json", "control.jsonl", "shard-{}.msgpack"
TIMEOUT_S = 600  # A shard comes out of Redis in one reply.


class _Versioned(Struct):
    format: int


class Manifest(_Versioned):
    taken_at: float
    counted_to: float  # Every event published before this time is in the counts.
    installation: str
    shards: int
    offsets: list[int]  # Of each shard's next block.
    events: int
    templates: int
    experiments: dict[int, str]  # Their names, by the numbers under which their counts are kept.
    marks: dict[str, int]


class Archive:
    def __init__(self, file: ZipFile) -> None:
        self._file, manifest = file, file.read(MANIFEST)
        if msgspec.json.decode(manifest, type=_Versioned).format > FORMAT:
            raise AdpickError(f"{file.filename} was written by a newer adpick: upgrade this one")
        self.manifest = msgspec.json.decode(manifest, type=Manifest)
        if damaged := file.testzip():
            raise BadZipFile(f"{damaged} is damaged")

    def records(self) -> Iterator[bytes]:
        with self._file.open(CONTROL) as lines:
            yield from (line.removesuffix(b"\n") for line in lines)

    def shard(self, number: int) -> ShardCopy:
        return msgspec.msgpack.decode(self._file.read(SHARD.format(number)), type=ShardCopy)


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Checks every checksum first, so that a damaged file changes nothing."""
    with contextlib.ExitStack() as stack:
        try:
            archive = Archive(stack.enter_context(ZipFile(path)))
        except (BadZipFile, ZstdError, EOFError, KeyError, OSError, ValueError) as error:
            raise AdpickError(f"{path} is not a whole adpick backup: {error}") from None
        yield archive
