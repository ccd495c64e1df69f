"""Reads a marketer's table, of totals or of daily rows, into one record for each channel."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.errors import TooLarge
from selector.limits import MAX_ARMS
from selector.offline.tables.cells import AMOUNT, COUNT, DAY, NAME
from selector.offline.tables.reader import Column, Labels, ReadOptions, Table, read_table

COLUMNS = (
    Column("channel", NAME, ("campaign", "campaign name", "ad set name", "ad", "ad name", "name")),
    Column("spend", AMOUNT, ("cost", "amount spent", "spent")),
    Column("conversions", AMOUNT, ("results", "purchases", "leads")),
    Column(
        "value",
        AMOUNT,
        ("conversion value", "conv. value", "total value", "revenue"),
        optional=True,
        blank=True,
    ),
    Column("budget", AMOUNT, ("daily budget", "current budget"), optional=True, blank=True),
    Column("impressions", COUNT, ("impr.",), optional=True),
    Column("date", DAY, ("day",), optional=True),
    Column("days", AMOUNT, ("days of data", "days running"), optional=True),
)


@dataclass(frozen=True)
class Channels:
    """Spend, conversions and value are those of the window; the `ever_` figures, of all rows."""

    names: list[str]
    spend: Floats
    conversions: Floats
    value: Floats
    budget: Floats | None  # Daily. The fields below matter only with it.
    days: Floats
    ever_days: Floats
    ever_spend: Floats
    ever_impressions: Floats  # Infinite if the table does not say.


def read_channels(
    path: Path, reading: ReadOptions, window_days: int, max_value: float | None = None
) -> Channels:
    table = read_table(path, COLUMNS, reading)
    labels = table.labels("channel")
    if len(labels.names) > MAX_ARMS:
        raise TooLarge(f"{path} has {len(labels.names)} channels; the limit is {MAX_ARMS}")
    recent = _recent(table, window_days)
    budget = _budgets(table, labels) if "budget" in table else None
    days = _days(table, labels, budget)
    value = _values(table)
    if max_value is not None:
        value = np.minimum(value, table["conversions"] * max_value)
    impressions = table.values.get("impressions", np.full(len(recent), np.inf))
    return Channels(
        names=labels.names,
        spend=labels.add_up(table["spend"] * recent),
        conversions=labels.add_up(table["conversions"] * recent),
        value=labels.add_up(value * recent),
        budget=budget,
        days=labels.add_up(days * recent),
        ever_days=labels.add_up(days).round(6),
        ever_spend=labels.add_up(table["spend"]).round(6),
        ever_impressions=labels.add_up(impressions),
    )


def _recent(table: Table, window_days: int) -> Flags:
    if "date" not in table or not window_days:
        return np.ones(len(table.lines), dtype=bool)
    first = int(table["date"].max()) - window_days + 1
    recent = table["date"] >= first
    if not recent.all():
        table.tell(
            f"Left out {(~recent).sum()} rows from before {date.fromordinal(first)}. "
            "--window-days 0 uses them all."
        )
    return recent


def _values(table: Table) -> Floats:
    if "value" not in table:
        return np.zeros(len(table.lines))
    value = np.nan_to_num(table["value"])
    if value.any():
        unrecorded = np.isnan(table["value"]) & (table["conversions"] > 0)
        table.refuse(unrecorded, "these conversions have no value, but others do. Fill it in")
    return value


def _budgets(table: Table, labels: Labels) -> Floats | None:
    """Each channel's latest budget."""
    budget, codes = table["budget"], labels.codes
    given = ~np.isnan(budget)
    if not given.any():
        return None
    day = table.values.get("date", np.zeros(len(codes)))
    last_day = np.full(len(labels.names), -1.0)
    np.maximum.at(last_day, codes[given], day[given])
    table.refuse(last_day[codes] < 0, "this channel has no budget. Fill it in; 0 means paused")
    latest = given & (day == last_day[codes])
    budgets = np.zeros(len(labels.names))
    budgets[codes[latest]] = budget[latest]
    table.refuse(
        latest & (budget != budgets[codes]),
        "another row gives this channel a different budget. Give each its own name, or add dates",
    )
    return budgets


def _days(table: Table, labels: Labels, budget: Floats | None) -> Floats:
    """How many days of spending each row stands for."""
    spend = table["spend"]
    if "days" in table:
        table.refuse((table["days"] == 0) & (spend > 0), "spend in 0 days. Correct the days")
        return table["days"]
    if "date" in table and (np.diff(np.unique(table["date"])) == 1).any():
        channel_day = labels.codes * (date.max.toordinal() + 1) + table["date"]
        _, group = np.unique(channel_day, return_inverse=True)
        return np.asarray((spend > 0) / np.bincount(group, spend > 0).clip(1)[group])
    if budget is None:
        return np.zeros(len(spend))
    table.tell("With no daily rows and no days column, days of data are spend / budget.")
    return spend / np.where(budget > 0, budget, np.inf)[labels.codes]
