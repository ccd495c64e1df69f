"""Tells totals rows from rows of data."""

import re

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.offline.tables.cells import Cell, is_blank
from selector.offline.tables.columns import Labels

_ROUNDING = 0.02  # Added to a thousandth of the sum.
_TOTAL = re.compile(r"\b(sub)?totals?\b", re.I)
_DECLARED = re.compile(r"\s*(grand )?totals?\s*(:.*)?", re.I)


def declared(names: Labels[Cell], data: Flags) -> Flags:
    """An export's own "Total: Account" or "Total" at either end may cover rows that it lacks."""
    said = names.where(lambda name: isinstance(name, str) and _DECLARED.fullmatch(name))
    bare, above = said.copy(), (data & ~said).cumsum()
    bare[said] = names.only(said).where(lambda name: ":" not in str(name))
    first, last = (above == 0) & ~bare, (above == above[-1]) & (~bare | (bare.sum() == 1))
    return np.asarray(data & said & (first | last))


def adding_up(names: Labels[str], written: Floats, days: Ints) -> Flags:
    """The rows whose [row, column] figures are sums of other rows. An empty figure is NaN.

    Any name at an end of the table may sum the rest, and so may one row of every name. To sum only
    a day, or some rows beside it, is a likelier coincidence: that takes no name, or "total" in it.
    """
    suspect = names.where(lambda name: is_blank(name) or _TOTAL.search(name))
    figures = np.nan_to_num(written)
    plain = figures * ~suspect[:, None]
    by_day = np.column_stack([np.bincount(days, column) for column in plain.T])[days]
    sums = _same(written, by_day) | _same(written, plain.sum(axis=0))
    sums |= _sums_rows_above(figures, plain) | _sums_rows_above(figures[::-1], plain[::-1])[::-1]
    by_name = np.column_stack([names.add_up(column) for column in figures.T])
    if (found := suspect & ((names.add_up(~sums) == 0) & by_name.any(axis=1))[names.codes]).any():
        return np.asarray(found)
    own = _same(2 * figures, by_name[names.codes]) & figures.any(axis=1)
    if len(by_name) > 1 and not days.any() and (names.add_up(own) == 1).all():
        return own
    half = _same(2 * by_name, by_name.sum(axis=0)) & (by_name.any(axis=1).sum() > 2)
    return np.asarray(half[names.codes] & np.isin(names.codes, names.codes[[0, -1]]))


def _sums_rows_above(figures: Floats, plain: Floats) -> Flags:
    running = np.vstack([np.zeros(plain.shape[1]), plain.cumsum(axis=0)])
    sizes = running.sum(axis=1)
    starts = ((sizes[1:] + sizes[:-1]) / 2).searchsorted(sizes[1:] - figures.sum(axis=1))
    return _same(figures, running[1:] - running[starts])


def _same(figures: Floats, sums: Floats) -> Flags:
    return np.asarray(~(np.abs(figures - sums) > _ROUNDING + sums / 1000).any(axis=1))
