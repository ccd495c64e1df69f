"""A click log, checked whole and kept in a temporary file, so that memory does not grow with it."""

import contextlib
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from selector.errors import TooLarge
from selector.limits import MAX_ARMS
from selector.offline.tables.cells import NAME, Cell, Kind, text
from selector.offline.tables.columns import ARM, CLICK, Column
from selector.offline.tables.reader import ReadOptions, Table, read_log

Rows = NDArray[np.void]

_ROW = np.dtype([("arm", "<u4"), ("click", "?"), ("time", "<f8"), ("decision_id", "<u8", 2)])
_CHUNK_ROWS = 100_000


def _instant(cell: Cell) -> float:
    """A time in any one unit, or NaN. Only the order and spacing of a log's times are used."""
    with contextlib.suppress(ValueError):
        return float(text(cell))
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text(cell))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return np.nan


_TIME = Kind("a time", {"": _instant})
_COLUMNS = (
    ARM,
    CLICK,
    Column("time", _TIME, ("ts", "timestamp", "date", "day"), optional=True, if_blank=np.nan),
    Column("decision_id", NAME, ("impression id",), optional=True, if_blank=np.nan),
)


class ClickLog:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.arms: dict[str, int] = {}  # Positions, in order of first appearance.
        self.size = self.clicks = 0
        self._marks: list[str] = []  # The columns it has that tell one row from another.

    def add(self, table: Table) -> None:
        arms, rows = table.labels("arm"), np.zeros(len(table.lines), _ROW)
        positions = [self.arms.setdefault(name, len(self.arms)) for name in arms.names]
        if len(self.arms) > MAX_ARMS:
            raise TooLarge(
                f"{table.header.headings['arm']} has over {MAX_ARMS:,} different values, which is "
                "the most arms that an experiment has. Check --arm-column"
            )
        rows["arm"], rows["click"] = np.array(positions)[arms.codes], table["click"]
        rows["time"] = table.values.get("time", np.nan)
        if "decision_id" in table:
            ids = table.labels("decision_id")
            hashes = (xxhash.xxh3_128_digest(n.encode()) if n else bytes(16) for n in ids.names)
            rows["decision_id"] = np.frombuffer(b"".join(hashes), "<u8").reshape(-1, 2)[ids.codes]
        self._spool.write(rows.tobytes())
        self.size += len(rows)
        self.clicks += int(rows["click"].sum())
        self._marks = [name for name in ("decision_id", "time") if name in table]

    def rows(self, span: range) -> Rows:
        self._spool.seek(span.start * _ROW.itemsize)
        return np.frombuffer(self._spool.read(len(span) * _ROW.itemsize), _ROW)

    def times(self, span: range) -> tuple[float, float]:
        """The earliest and the latest of these rows' times. NaN unless each has one."""
        chunks = (self.rows(chunk)["time"] for chunk in split(span, _CHUNK_ROWS))
        ends = np.array([(times.min(), times.max()) for times in chunks])
        return float(ends.min()), float(ends.max())

    def digests(self, size: int) -> tuple[str, str]:
        """Hashes of so many first rows: of their arms and clicks, and of their ids and times too.

        They are of what was parsed, so they do not depend on how the file was saved.
        """
        chunks = split(range(size), _CHUNK_ROWS)
        arms = 1 + max(int(self.rows(chunk)["arm"].max()) for chunk in chunks)
        digest = xxhash.xxh3_128(msgspec.json.encode([*self.arms][:arms]))

        def after(*fields: str) -> str:
            for field in fields:
                for chunk in chunks:
                    digest.update(self.rows(chunk)[field].tobytes())
            return digest.hexdigest()

        return after("arm", "click"), after(*self._marks)


def split(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@contextlib.contextmanager
def open_click_log(path: Path, reading: ReadOptions) -> Iterator[ClickLog]:
    with tempfile.TemporaryFile() as spool:
        log = ClickLog(spool)
        for table in read_log(path, _COLUMNS, reading):
            log.add(table)
        if "time" in table and np.isnan(log.times(range(log.size))[0]):
            reading.tell("Some times are not ISO 8601 or numbers, so the log counts as one period.")
        yield log
