"""What a cell says: names, numbers, yes or no, and days, as people and spreadsheets write them.

Some spellings have two readings (1.234, 01/02/2026). A kind has a reader for each, which raises
ValueError on a cell that it cannot read; the table keeps the one that fits the whole column.
"""

import contextlib
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial

from selector.limits import MAX_NAME_LENGTH

Cell = object  # Text from a CSV file; also numbers, booleans and dates from other formats.

_BLANKS = frozenset({"", "-", "--", "–", "—"})
_LARGEST = 1e15  # Whole numbers below this are exact as floats.
_CURRENCY = r"[A-Z]{0,2}[$¢-¥₠-₿฿]|[A-Z]{3}|kr\.?|zł|Kč|Fr\.|Ft|Rs\.?|円|元"
_PRICE = re.compile(rf"^(-?)({_CURRENCY})? ?(.*?) ?({_CURRENCY}|%)?\Z", re.S)
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DIGITS = {
    mark: re.compile(
        rf"([+-]?)(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d+)?"
    )
    for mark, groups in ((".", ", '\u2019"), (",", ". '\u2019"))
}
_FLAGS = dict.fromkeys(("yes", "y", "true", "t", "clicked", "wahr", "vrai", "ja", "oui"), 1.0)
_FLAGS |= dict.fromkeys(("no", "n", "false", "f", "falsch", "faux", "nein", "non"), 0.0)
_UNSEEN = str.maketrans("\xa0\u202f", "  ", "\0\u200b\ufeff")  # Pasted along with a name.
_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # A spreadsheet's.
_TIME = re.compile(r"[T ,]+\d{1,2}:\d\d.*")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %b %d %Y")
_SERIAL_EPOCH = date(1899, 12, 30).toordinal()


@dataclass(frozen=True, eq=False)
class Kind:
    expected: str  # Completes "it should be ...".
    readers: Mapping[str, Callable[[Cell], float]]
    option: str = ""  # The field of `ReadOptions` that chooses among the readers.


def text(cell: Cell) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # A workbook holds the name 7 as 7.0.
    name = unicodedata.normalize("NFC", str(cell))
    return (name if name.isprintable() else name.translate(_UNSEEN)).strip()


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.strip() in _BLANKS


def currency(cell: Cell) -> str:
    _sign, before, _digits, after = _parts(cell if isinstance(cell, str) else "")
    return before or after


def _parts(written: str) -> list[str]:
    return [*_PRICE.findall(unicodedata.normalize("NFKC", written).strip().replace("−", "-"))[0]]


def _number(cell: Cell, mark: str) -> float:
    if isinstance(cell, int | float | Decimal) or (mark == "." and _PLAIN.fullmatch(str(cell))):
        return float(cell)  # type: ignore[arg-type]
    sign, before, digits, after = _parts(str(cell))
    if before or after not in "%":
        if sign + digits == "-":  # Zero, in a spreadsheet's accounting format.
            return 0.0
        if _THOUSANDS.fullmatch(digits):  # Money is not written with three decimals.
            digits = re.sub("[.,]", "", digits)
    if (parts := _DIGITS[mark].fullmatch(sign + digits)) is None:
        raise ValueError(cell)
    sign, whole, fraction, exponent = parts.groups("")
    size = float(f"{sign}{re.sub(r'\D', '', whole)}.{fraction}{exponent}")
    return size / 100 if after == "%" else size


def _flag(cell: Cell) -> float:
    word = text(cell).casefold()
    value = _FLAGS[word] if word in _FLAGS else _number(word.replace(",", "."), ".")
    if value not in (0, 1):
        raise ValueError(cell)
    return value


def _name(cell: Cell) -> float:
    name = text(cell)
    if len(name) > MAX_NAME_LENGTH or _ERROR.fullmatch(name):
        raise ValueError(cell)
    return math.nan


def _day(cell: Cell, order: str) -> float:
    """The day's ordinal. A time of day is dropped."""
    written = _TIME.sub("", text(cell))
    if re.fullmatch(r"[3-7]\d{4}(\.\d+)?", written):
        return _SERIAL_EPOCH + int(float(written))
    with contextlib.suppress(ValueError):
        return date.fromisoformat(written).toordinal()
    if re.fullmatch(r"\d+\.\d+\.\d+", written):
        order = "%d %m"  # Dates with dots are never written month first.
    words = " ".join(re.split(r"[-/., ]+", written))
    for layout in ("%Y %m %d", f"{order} %Y", f"{order} %y", *_NAMED_MONTHS):
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, layout).toordinal()
    raise ValueError(cell)


def _numeric(expected: str, least: float, most: float = _LARGEST, whole: bool = False) -> Kind:
    def read(cell: Cell, mark: str) -> float:
        value, percent = _number(cell, mark), isinstance(cell, str) and "%" in cell
        if not least <= value <= most or (whole and value % 1) or (percent and most > 1):
            raise ValueError(cell)
        return value

    readers = {"point": partial(read, mark="."), "comma": partial(read, mark=",")}
    return Kind(expected, readers, "decimal")


NAME = Kind(f"a name of at most {MAX_NAME_LENGTH} characters", {"": _name})
FLAG = Kind("1 or 0, yes or no, or true or false", {"": _flag})
COUNT = _numeric("a whole number, 0 or more", 0, whole=True)
AMOUNT = _numeric("a number, 0 or more", 0)
SIGNED = _numeric("a number", -_LARGEST)
MONEY = AMOUNT, SIGNED
PROBABILITY = _numeric("a probability from 0 to 1, or a percentage with its % sign", 0, 1)
_ORDERS = {"day-first": partial(_day, order="%d %m"), "month-first": partial(_day, order="%m %d")}
DAY = Kind("a date such as 2026-01-31", _ORDERS, "dates")
