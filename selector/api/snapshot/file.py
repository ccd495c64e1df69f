"""A copy of the snapshot on disk, for a server that starts while Redis is down."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
import structlog

from selector.api.snapshot.memory import Snapshot
from selector.bandit.belief import Belief
from selector.errors import AdpickError
from selector.experiments.experiment import Experiment
from selector.files import write_atomically
from selector.store.beliefs import decode_array, to_json

log = structlog.get_logger()

_SAVE_S = 1  # Each save writes the whole file, so changes are gathered for this long.
_RESTAMP_S = 60  # With no change, the file is still rewritten this often, to keep its age true.


class _Saved(msgspec.Struct):
    version: Literal[1]
    prefix: str
    refreshed_at: float
    experiments: list[Experiment]
    beliefs: dict[str, Belief]


class SnapshotFile:
    def __init__(self, path: Path, prefix: str, snapshot: Snapshot) -> None:
        self._path = path
        self._prefix = prefix
        self._snapshot = snapshot
        self._saved: tuple[int, float] | None = None

    def restore(self) -> None:
        """Loads the file if Redis gave no beliefs. An unusable file is logged and ignored."""
        if self._snapshot.beliefs or not self._path.exists():
            return
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved, dec_hook=decode_array)
            if saved.prefix != self._prefix:
                raise ValueError(f"it belongs to the prefix {saved.prefix}")
        except (OSError, ValueError) as error:
            log.warning("cannot use the snapshot file", path=str(self._path), cause=str(error))
            return
        if not self._snapshot.ready:  # If Redis has answered, its experiments are the real ones.
            self._snapshot.update_experiments(saved.experiments)
        self._snapshot.update_beliefs(saved.beliefs, saved.refreshed_at)
        log.info("serving from the snapshot file", age_s=self._snapshot.age_s)

    async def run(self) -> None:
        while True:
            await self.save()
            await asyncio.sleep(_SAVE_S)

    async def save(self) -> None:
        snapshot = self._snapshot
        if snapshot.refreshed_at is None:
            return
        state = snapshot.changes, snapshot.refreshed_at // _RESTAMP_S
        if state != self._saved:
            self._saved = state
            copies = list(snapshot.experiments.values()), dict(snapshot.beliefs)
            await asyncio.to_thread(self._write, snapshot.refreshed_at, *copies)

    def _write(
        self, refreshed_at: float, experiments: list[Experiment], beliefs: Mapping[str, Belief]
    ) -> None:
        # Encoded in pieces, because one long call would hold the GIL and stall requests.
        encode = msgspec.json.encode
        saved = {
            "version": 1,
            "prefix": self._prefix,
            "refreshed_at": refreshed_at,
            "experiments": [msgspec.Raw(encode(experiment)) for experiment in experiments],
            "beliefs": {name: msgspec.Raw(to_json(each)) for name, each in beliefs.items()},
        }
        try:
            write_atomically(self._path, encode(saved))
        except AdpickError as error:
            log.error("cannot save the snapshot", cause=str(error))
