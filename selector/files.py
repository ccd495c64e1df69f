"""Writing a file that another process may be reading."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from selector.errors import AdpickError


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """A reader, or a crash, finds the old content or the new. Only the owner may read it."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            descriptor, draft = tempfile.mkstemp(dir=folder)
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
    except OSError as error:
        raise AdpickError(f"cannot write {path}: {error.strerror}") from None
