"""A copy of the snapshot on disk, for a server that starts while Redis is down.

It is JSON Lines: a header, then each experiment with its belief as Redis holds it, in Base64. So it
is written and read a line at a time. Version 1 was a single line that held everything.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import structlog

from selector.api.snapshot.memory import Snapshot
from selector.bandit.belief import Belief
from selector.errors import AdpickError
from selector.experiments.experiment import Experiment
from selector.files import write_atomically
from selector.policy.schema import Matrix
from selector.store.beliefs import Beliefs, encode_exactly
from selector.store.feed import briefly, sharing_options

log = structlog.get_logger()

_SAVE_S = 1  # Each save writes the whole file, so changes are gathered for this long,
_REST_PER_SAVE = 50  # and for this many times as long as the last save took.
_RESTAMP_S = 60  # With no change, the file is still rewritten this often, to keep its age true.


class _Header(msgspec.Struct, omit_defaults=True):
    version: Literal[1, 2]
    prefix: str
    refreshed_at: float
    lines: int = 0  # That follow.
    experiments: list[Experiment] = []  # Version 1's,
    beliefs: dict[str, Belief] = {}  # with arrays as the policy document has them.


class _Line(msgspec.Struct):
    experiment: Experiment
    belief: bytes | None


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
            refreshed_at, experiments, beliefs = self._read()
        except (OSError, ValueError) as error:
            log.warning("cannot use the snapshot file", path=str(self._path), cause=str(error))
            return
        if not self._snapshot.ready:  # If Redis has answered, its experiments are the real ones.
            self._snapshot.update_experiments(experiments)
        self._snapshot.update_beliefs(beliefs, refreshed_at)
        log.info("serving from the snapshot file", age_s=self._snapshot.age_s)

    async def run(self) -> None:
        while True:
            spent_s = await self.save()
            await asyncio.sleep(max(_SAVE_S, _REST_PER_SAVE * spent_s))

    async def save(self) -> float:
        """Returns the CPU time that it took."""
        snapshot = self._snapshot
        if snapshot.refreshed_at is None:
            return 0
        state = snapshot.changes, snapshot.refreshed_at // _RESTAMP_S
        if state == self._saved:
            return 0
        self._saved, experiments = state, list(snapshot.experiments.values())
        header = _Header(2, self._prefix, snapshot.refreshed_at, len(experiments))
        lines = _lines(header, experiments, snapshot.beliefs.encoded)
        return await asyncio.to_thread(self._write, lines)

    def _write(self, lines: Iterator[bytes]) -> float:
        started = time.thread_time()
        try:
            write_atomically(self._path, lines)
        except AdpickError as error:
            log.error("cannot save the snapshot", cause=str(error))
        return time.thread_time() - started

    def _read(self) -> tuple[float, list[Experiment], Beliefs]:
        with self._path.open("rb") as file:
            header = msgspec.json.decode(file.readline(), type=_Header, dec_hook=_array)
            if header.prefix != self._prefix:
                raise ValueError(f"it belongs to the prefix {header.prefix}")
            lines = list(map(msgspec.json.Decoder(_Line).decode, file))
        if len(lines) != header.lines:
            raise ValueError(f"it has {len(lines):,} of its {header.lines:,} experiments")
        experiments = header.experiments + [sharing_options(line.experiment) for line in lines]
        beliefs = {name: encode_exactly(belief) for name, belief in header.beliefs.items()}
        beliefs |= {line.experiment.name: line.belief for line in lines if line.belief}
        return header.refreshed_at, experiments, Beliefs(beliefs)


def _lines(
    header: _Header, experiments: Sequence[Experiment], beliefs: Mapping[str, bytes]
) -> Iterator[bytes]:
    yield msgspec.json.encode(header) + b"\n"
    for experiment in experiments:
        yield msgspec.json.encode(_Line(briefly(experiment), beliefs.get(experiment.name))) + b"\n"


def _array(_: type, stored: Any) -> Any:
    if isinstance(stored, dict):
        return msgspec.convert(stored, Matrix).array()
    return np.array(msgspec.convert(stored, list[bool]), np.bool_)
