"""Programs fetched once into the user's cache folder."""

import asyncio
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from selector.errors import Unavailable


def cached(name: str, fetch: Callable[[Path], None]) -> Path:
    """The folder that `fetch` fills. An interrupted fetch starts again from nothing."""
    folder = platformdirs.user_cache_path("adpick") / name
    complete = folder / ".complete"
    try:
        with FileLock(folder.with_name(f"{name}.lock")):
            if not complete.exists():
                print(f"Fetching {name} into {folder} (once).", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fetch(folder)
                complete.touch()
    except OSError as error:
        raise Unavailable(f"cannot fetch {name}: {error}") from None
    return folder


def from_conda_forge(name: str, *specs: str) -> Path:
    """The prefix that holds these packages."""
    return cached(name, lambda prefix: asyncio.run(_install(specs, prefix)))


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler

    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # Its errors have no common base.
        raise Unavailable(
            f"cannot fetch {', '.join(specs)} from conda-forge; put it on PATH instead. {error}"
        ) from None
