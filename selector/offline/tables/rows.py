"""Tells totals rows from rows of data."""

import re

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.offline.tables.cells import Cell, is_blank
from selector.offline.tables.columns import Labels

_TOTAL = re.compile(r"\b(sub)?totals?\b", re.I)
_DECLARED = re.compile(r"\s*(grand )?totals?\s*(:.*)?", re.I)


def declared(names: Labels[Cell], data: Flags) -> Flags:
    """An export's own "Total: Account" or "Total" at either end may cover rows that it lacks."""
    said = names.where(lambda name: isinstance(name, str) and _DECLARED.fullmatch(name))
    bare, above = said.copy(), (data & ~said).cumsum()
    bare[said] = names.only(said).where(lambda name: ":" not in str(name))
    first, last = (above == 0) & ~bare, (above == above[-1]) & (~bare | (bare.sum() == 1))
    return np.asarray(data & said & (first | last))


def adding_up(names: Labels[str], figures: Floats, days: Ints) -> Flags:
    """The rows of each name whose [row, column] figures are all sums of other rows.

    Any name at an end of the table may sum the rest. To sum only a day, or the rows beside it, is a
    likelier coincidence, so that takes a row with no name or with "total" in it.
    """
    suspect = names.where(lambda name: is_blank(name) or _TOTAL.search(name))
    plain = figures * ~suspect[:, None]
    by_day = np.column_stack([np.bincount(days, column) for column in plain.T])[days]
    sums = _same(figures, by_day) | _same(figures, plain.sum(axis=0))
    sums |= _sums_rows_above(figures, plain) | _sums_rows_above(figures[::-1], plain[::-1])[::-1]
    by_name = np.column_stack([names.add_up(column) for column in figures.T])
    found = suspect & ((names.add_up(~sums) == 0) & by_name.any(axis=1))[names.codes]
    half = _same(2 * by_name, by_name.sum(axis=0)) & (by_name.any(axis=1).sum() > 2)
    return found if found.any() else half[names.codes] & np.isin(names.codes, names.codes[[0, -1]])


def _sums_rows_above(figures: Floats, plain: Floats) -> Flags:
    running = np.vstack([np.zeros(plain.shape[1]), plain.cumsum(axis=0)])
    sizes = running.sum(axis=1)
    starts = ((sizes[1:] + sizes[:-1]) / 2).searchsorted(sizes[1:] - figures.sum(axis=1))
    return _same(figures, running[1:] - running[starts])


def _same(figures: Floats, sums: Floats) -> Flags:
    """But for the rounding of what was added up."""
    return np.asarray(np.isclose(figures, sums, rtol=1e-3, atol=0.02).all(axis=1))
