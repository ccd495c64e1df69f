"""The folder in which `adpick dev` keeps its data."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from selector.errors import AdpickError

FORMAT = 1
STAMP = "adpick-format"
KAFKA, REDIS, LOGS = "kafka", "redis", "logs"


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Holds the folder against a second `adpick dev`."""
    lock = FileLock(folder / "adpick.lock", timeout=0)
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock)
            _stamp(folder)
        except Timeout:
            raise AdpickError(
                f"another `adpick dev` is using {folder}. Stop it, or pass another --data-dir."
            ) from None
        except OSError as error:
            raise AdpickError(f"cannot keep data in {folder}: {error.strerror}") from None
        yield folder


def _stamp(folder: Path) -> None:
    stamp = folder / STAMP
    if not stamp.exists():
        if taken := [name for name in (KAFKA, REDIS, LOGS) if (folder / name).exists()]:
            raise AdpickError(
                f"{folder / taken[0]} was not made by `adpick dev`. Pass another --data-dir."
            )
        stamp.write_text(f"{FORMAT}\n")
    if (found := stamp.read_text(errors="replace").strip()) != str(FORMAT):
        raise AdpickError(
            f"{folder} holds data in format {found[:20]!r}, and this adpick reads format {FORMAT}. "
            "Use the version that wrote it, or pass another --data-dir."
        )
