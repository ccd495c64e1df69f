"""Writing a file that another process may be reading."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from selector.errors import AdpickError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A reader, or a crash, finds the old content or the new. Only the owner may read it."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            descriptor, draft = tempfile.mkstemp(dir=folder)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
    except OSError as error:
        raise AdpickError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    with replacing(path) as file:
        file.writelines([content] if isinstance(content, bytes) else content)
