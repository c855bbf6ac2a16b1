"""Dates and times as people and spreadsheets write them."""

import itertools
import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime

from dateutil import parser

_NUMERIC = re.compile(r"(?<![\d:])(\d{1,4})[/.-](\d{1,2})[/.-](\d{1,4})(?![\d:])")
_ORDERS = "ymd", "mdy", "dmy"


def parse_time(text: str, beside: Sequence[str] = ()) -> datetime:
    """A date and time as nbgrader keeps them, in UTC. Without a zone it is this computer's time.

    `beside` are the other cells of its column, which may show whether day or month comes first.
    """
    plain = _plain(text)
    spellings = {plain}
    if found := _NUMERIC.search(plain):
        days = _days(found)
        others = filter(None, (_NUMERIC.search(_plain(other)) for other in beside))
        orders = set(days).intersection(*map(_days, others)) if len(days) > 1 else days
        spellings = {plain.replace(found[0], days[order]) for order in orders}
    # Two defaults expose a missing year, month, day or hour: is a bare day due at its start or end?
    defaults = datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1)
    try:
        with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
            (reading,) = {
                parser.parse(spelling, default=default, yearfirst=bool(found) or first)
                for spelling, default, first in itertools.product(spellings, defaults, (0, 1))
            }
        return in_utc(reading)
    except parser.UnknownTimezoneWarning:
        raise ValueError(
            f"{text!r} needs its time zone as an offset, like 2027-03-14 23:59 -08:00"
        ) from None
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not clearly one time; write it like 2027-03-14 23:59"
        ) from None


def in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None)


def _plain(text: str) -> str:
    text = re.sub(r"(\d+) ?年 ?(\d+) ?月 ?(\d+) ?日", r"\1-\2-\3 ", text.strip())
    for sign, half in ("上午", "AM"), ("下午", "PM"):
        text = re.sub(rf"{sign} ?([\d:]+)", rf"\1 {half}", text)
    return re.sub(r"(UTC|GMT) ?(?=[+-]\d)", "", text)  # to dateutil, UTC+2 is -02:00


def _days(numbers: re.Match[str]) -> dict[str, str]:
    """The day that three numbers stand for, in each order that makes them one."""
    days = {}
    for order in _ORDERS:
        year, month, day = (numbers[1 + order.index(part)] for part in "ymd")
        try:
            if len(year) in (2, 4):
                date = datetime(int(year.rjust(3, "0").rjust(4, "2")), int(month), int(day))
                days[order] = f"{date:%Y-%m-%d}"
        except ValueError:
            continue
    return days
