"""Reads a log of decisions, their probabilities and what they earned, in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.counts.tally import CLICK as CLICKS
from selector.bandit.counts.tally import VALUE
from selector.errors import AdpickError
from selector.offline.evaluate.estimators import GROUPS
from selector.offline.tables.cells import FLAG, NAME, PROBABILITY, SIGNED
from selector.offline.tables.columns import ARM, CLICK, CURRENCY, Column, Labels
from selector.offline.tables.reader import ReadOptions, Table, read_log

SMALLEST_PROBABILITY = 1e-12

_COLUMNS = (
    ARM,
    Column("probability", PROBABILITY, ("propensity", "propensity score"), if_blank=np.nan),
    Column(VALUE, SIGNED, optional=True, if_blank=0),
    Column("outcomes", SIGNED, optional=True, if_blank=0, every=r"outcome\..+"),
    Column("unit", NAME, optional=True, if_blank=0),
    Column("restricted", FLAG, optional=True, if_blank=0),
    Column("open", FLAG, optional=True, if_blank=0),
    CURRENCY,
)


@dataclass(frozen=True)
class Batch:
    arms: Labels[str]
    probabilities: Floats
    outcomes: dict[str, Floats]
    groups: Ints  # A unit's rows are all in one.
    targets: dict[str, Floats] = field(default_factory=dict)  # Policies' chances, by their column.
    remarks: dict[str, int] = field(default_factory=dict)  # How many impressions each is true of.


def read_batches(
    path: Path, targets: Sequence[str], experiment: str | None, reading: ReadOptions
) -> Iterator[Batch]:
    columns = [*_COLUMNS, replace(CLICK, optional=bool(reading.headings.get(VALUE)))]
    columns += [Column("experiment", NAME, optional=True)]
    chances = {f"target {heading}": heading for heading in targets}
    columns += [Column(name, PROBABILITY, if_blank=np.nan) for name in chances]
    experiments: dict[str, None] = {}
    currencies: set[str] = set()
    for table in read_log(path, columns, replace(reading, headings=reading.headings | chances)):
        rows = _rows_of(table, experiment, experiments)
        if "currency" in table and _outcomes(table) != [CLICKS]:
            currencies.update(filter(None, table.labels("currency").only(rows).names))
        if len(currencies) > 1:
            raise AdpickError(f"{path} has amounts in {sorted(currencies)}. Convert them to one")
        yield _batch(table, rows, chances)
    if experiments and experiment not in (None, *experiments):
        raise _which_experiment(path, experiments)


def _outcomes(table: Table) -> list[str]:
    named = [name for name, column in table.header.columns.items() if column.every]
    return [name for name in (CLICKS, VALUE) if name in table] + named


def _rows_of(table: Table, experiment: str | None, seen: dict[str, None]) -> Flags:
    if "experiment" not in table:
        return np.ones(len(table.lines), np.bool_)
    names = table.labels("experiment")
    seen |= dict.fromkeys(names.names)
    if experiment is None and len(seen) > 1:
        raise _which_experiment(table.header.path, seen)
    return names.where(lambda name: experiment in (None, name))


def _which_experiment(path: Path, seen: dict[str, None]) -> AdpickError:
    return AdpickError(f"{path} holds the experiments {[*seen][:20]}. Name one with --experiment")


def _batch(table: Table, wanted: Flags, chances: dict[str, str]) -> Batch:
    logged = table["probability"]
    rows = wanted & ~np.isnan(logged)
    table.refuse(
        rows & (logged < SMALLEST_PROBABILITY),
        "probability is 0, yet the arm was shown. Log it with more digits",
    )
    for name, heading in chances.items():
        table.refuse(
            rows & np.isnan(table[name]), f"{heading} is empty. It should be a probability"
        )
    remarks = {
        "are of other experiments, and are left out": ~wanted,
        "have no probability, and are left out": wanted & ~rows,
        "have outcomes still to come, so the estimates run low": rows & _flag(table, "open"),
        "were held out or chosen among fewer arms; policies that need the others run low": (
            rows & _flag(table, "restricted")
        ),
    }
    return Batch(
        arms=table.labels("arm").only(rows),
        probabilities=logged[rows],
        outcomes={name.partition(".")[2] or name: table[name][rows] for name in _outcomes(table)},
        groups=_groups(table)[rows],
        targets={heading: table[name][rows] for name, heading in chances.items()},
        remarks={remark: int(true_of.sum()) for remark, true_of in remarks.items()},
    )


def _flag(table: Table, name: str) -> Flags:
    return table[name] == 1 if name in table else np.zeros(len(table.lines), np.bool_)


def _groups(table: Table) -> Ints:
    """A row with no unit is a unit of its own."""
    if "unit" not in table:
        return table.lines % GROUPS
    units = table.labels("unit")
    hashes = np.array([xxh3_64_intdigest(name.encode()) % GROUPS for name in units.names])
    return np.where(units.where(bool), hashes[units.codes], table.lines % GROUPS)
