"""Reads a marketer's table, of totals or of daily rows, into one record for each channel."""

import re
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np

from selector.bandit.arrays import Flags, Floats
from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_ARMS
from selector.offline.tables.cells import AMOUNT, COUNT, DAY, NAME, is_blank
from selector.offline.tables.columns import CAMPAIGNS, CURRENCY, MONEY_UNIT, Column, Labels
from selector.offline.tables.reader import ReadOptions, Table, read_table

_VALUE = ("conversion value", "conv. value", "total value", "revenue", "purchase* conversion value")
_OPTIONAL = partial(Column, optional=True, if_blank=np.nan)
COLUMNS = (
    Column("channel", NAME, CAMPAIGNS),
    Column("spend", AMOUNT, ("cost", "amount spent", "spent"), if_blank=np.nan, adds=True),
    Column("conversions", AMOUNT, ("results", "purchases", "leads"), if_blank=0, adds=True),
    _OPTIONAL("value", AMOUNT, (*_VALUE, "*conversion value", "*conv. value", "results value")),
    _OPTIONAL("budget", AMOUNT, ("daily budget", "current budget")),
    _OPTIONAL("impressions", COUNT, ("impr.",), if_blank=0),
    Column("date", DAY, ("day",), optional=True),
    Column("days", AMOUNT, ("days of data", "days running"), optional=True),
    _OPTIONAL(
        "status", NAME, every=r"(.*[ _]|campaign|ad)?(status|delivery)|(campaign|ad.*) state"
    ),
    _OPTIONAL("budget_type", NAME, ("*budget type", "budget period")),
    _OPTIONAL("result_type", NAME, ("result indicator", "conversion type")),
    CURRENCY,
)
_RUNNING = re.compile(r"|--|on|(enabled|active|eligible|running|learning|limited|live).*", re.I)
_STOPPED = re.compile(
    r"off|(.*[ _])?(paus|removed|deleted|archived|inactive|disabled|ended|completed|stopped).*"
    r"|not[ _](delivering|eligible)",
    re.I,
)
_DAILY = re.compile(r"|--|.*(daily|day).*", re.I)


@dataclass(frozen=True)
class Channels:
    """Spend, conversions and value are those of the window; the `ever_` figures, of all rows."""

    names: list[str]
    spend: Floats
    conversions: Floats
    value: Floats
    paused: Flags
    budget: Floats | None  # The fields below matter only with it.
    daily: Flags  # Or else the budget is a lifetime's, a month's or the like.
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
    _check_one_currency(table)
    unpaid = np.isnan(table["spend"])
    table.refuse(unpaid & (table["conversions"] > 0), "these conversions have no spend. Fill it in")
    table["spend"][unpaid] = 0
    recent, latest = _recent(table, window_days), _latest(table, labels)
    paused = _paused(table, labels, latest)
    _check_one_result_type(table, recent & ~paused[labels.codes])
    daily = labels.add_up(latest & ~_says(table, "budget_type", _DAILY)) == 0
    budget = _budgets(table, labels, paused, daily) if "budget" in table else None
    days = _days(table, labels, None if budget is None else budget * daily)
    value = _values(table)
    if max_value is not None:
        value = np.minimum(value, table["conversions"] * max_value)
    impressions = table.values.get("impressions", np.full(len(recent), np.inf))
    return Channels(
        names=labels.names,
        spend=labels.add_up(table["spend"] * recent),
        conversions=labels.add_up(table["conversions"] * recent),
        value=labels.add_up(value * recent),
        paused=paused,
        budget=budget,
        daily=daily,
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


def _latest(table: Table, labels: Labels[str], among: Flags | None = None) -> Flags:
    """The rows of each channel's last day."""
    day = table.values.get("date", np.zeros(len(table.lines)))
    day = day if among is None else np.where(among, day, -np.inf)
    last_day = np.full(len(labels.names), -1.0)
    np.maximum.at(last_day, labels.codes, day)
    return np.asarray(day == last_day[labels.codes])


def _says(table: Table, name: str, words: re.Pattern[str]) -> Flags:
    if name not in table:
        return np.ones(len(table.lines), np.bool_)
    return table.labels(name).where(words.fullmatch)


def _paused(table: Table, labels: Labels[str], latest: Flags) -> Flags:
    """The channels whose latest rows are all stopped, in any of the status columns."""
    stopped = np.zeros(len(latest), np.bool_)
    for name, column in table.header.columns.items():
        if name == "status" or column.every:
            stopped |= _says(table, name, _STOPPED)
            unknown = ~(stopped | _says(table, name, _RUNNING)) & latest
            if unknown.any():
                words = table.labels(name, unknown).names[:10]
                table.tell(f"Took {words} under {table.header.headings[name]!r} to mean running.")
    paused = labels.add_up(latest & ~stopped) == 0
    if paused.all():
        table.tell("No channel is running, so all are compared as if they were.")
    elif paused.any():
        names = [labels.names[at] for at in np.flatnonzero(paused)[:20]]
        table.tell(f"Paused, so with no share and no budget: {names}.")
    return paused & ~paused.all()


def _check_one_currency(table: Table) -> None:
    if "currency" in table:
        _check_uniform(table, "currency", table["spend"] > 0, "Convert the amounts to one currency")
    units = {
        found[1]
        for name in ("spend", "budget")
        if (found := MONEY_UNIT.search(table.header.headings.get(name, "")))
    }
    signs = {table.currencies[name] for name in ("spend", "budget") if name in table.currencies}
    if len(units) > 1 or len(signs) > 1:
        both = sorted(units if len(units) > 1 else signs)
        raise AdpickError(f"{table.header.path} has spend and budgets in {both}. Use one currency")


def _check_one_result_type(table: Table, rows: Flags) -> None:
    """A result indicator describes a column of results, and no other."""
    named = table.header.reading.headings.get("result_type")
    specific = re.search("purchase|lead", table.header.headings["conversions"], re.I)
    chosen = table.header.reading.headings.get("conversions", "results").casefold() != "results"
    if "result_type" in table and (named or not (specific or chosen)):
        fix = "These do not compare: keep the rows of one, or name a --conversions-column"
        _check_uniform(table, "result_type", rows, fix)


def _check_uniform(table: Table, name: str, rows: Flags, fix: str) -> None:
    labels = table.labels(name)
    rows = rows & ~labels.where(is_blank)
    if len(found := labels.only(rows).names) > 1:
        other = rows & (labels.codes != labels.codes[rows.argmax()])
        table.refuse(other, f"{table.header.headings[name]} has {found[:5]}. {fix}")


def _values(table: Table) -> Floats:
    if "value" not in table:
        return np.zeros(len(table.lines))
    value = np.nan_to_num(table["value"])
    uncounted = (value > 0) & table.cells["conversions"].where(is_blank)
    table.refuse(uncounted, "this value has no conversions. Fill them in")
    if value.any():
        unrecorded = np.isnan(table["value"]) & (table["conversions"] > 0)
        table.refuse(unrecorded, "these conversions have no value, but others do. Fill it in")
    return value


def _budgets(table: Table, labels: Labels[str], paused: Flags, daily: Flags) -> Floats | None:
    """Each channel's latest budget."""
    budget, codes = table["budget"], labels.codes
    given = ~np.isnan(budget)
    if not given.any():
        return None
    latest = _latest(table, labels, given) & ~paused[codes]
    unknown = (labels.add_up(latest) == 0) & ~paused & daily
    table.refuse(unknown[codes], "this channel has no budget. Fill it in; 0 means paused")
    budgets = np.zeros(len(labels.names))
    budgets[codes[latest]] = budget[latest]
    table.refuse(
        latest & (budget != budgets[codes]),
        "another row gives this channel a different budget. Give each its own name, or add dates",
    )
    return budgets


def _days(table: Table, labels: Labels[str], budget: Floats | None) -> Floats:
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
