"""Putting the values of a time column in order."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import numpy as np

from polyhedge.arrays import Ints
from polyhedge.errors import InputError
from polyhedge.files.numbers import plain_number

DateOrder: TypeAlias = Literal["day_first", "month_first", "year_first"]

_DATE = re.compile(r"(?<![\d:])(\d{1,4})([./-]) ?(\d{1,2})(?:\2 ?(\d{1,4}))?(?![\d:])\.?")
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_MONDAY = datetime(2024, 1, 1)
"""Supplies the parts that a time leaves out; the year has a 29 February."""


def time_ranks(
    texts: Sequence[str], place: Callable[[int], str], dates: DateOrder | None = None
) -> Ints:
    """For each text, how many different times come before it. `place(i)` is where text i stands.

    The texts are all numbers, all dates, or all one phrase around a count (`week 7`, `2024 Q3`).
    Dates like 01/02/2024 are read in the one way that fits them all. If several ways fit and
    give different orders, `dates` must choose.
    """
    if "" in texts:
        raise InputError(f"{place(texts.index(''))}: the time is blank")
    if plain_number(texts[0], "."):
        numbers = [plain_number(text, ".") for text in texts]
        if None in numbers:
            odd = numbers.index(None)
            raise InputError(f"{place(odd)}: {texts[odd]!r} is not a number, as the first time is")
        return _ranks([Decimal(number) for number in numbers if number])
    counted = re.fullmatch(r"(\d{4}\W?)?[^\W\d]+\W*\d+", texts[0])
    if counted and len({re.sub(r"\d+", "0", text) for text in texts}) == 1:
        return _ranks([tuple(map(Decimal, re.findall(r"\d+", text))) for text in texts])
    return _date_ranks(texts, place, dates)


def _ranks(keys: Sequence[Any]) -> Ints:
    rank = {key: index for index, key in enumerate(sorted(set(keys)))}
    return np.array([rank[key] for key in keys], dtype=np.int64)


def _date_ranks(texts: Sequence[str], place: Callable[[int], str], dates: DateOrder | None) -> Ints:
    readings = {order: _moments(texts, order) for order in ([dates] if dates else _orders(texts))}
    furthest = max(readings.values(), key=len)
    if len(furthest) < len(texts):
        odd = len(furthest)
        raise InputError(
            f"{place(odd)}: {texts[odd][:80]!r} is not a number, nor a date that fits the others; "
            "write dates like 2024-01-31 08:00, with any time zone like +01:00"
        )
    zoned = [moment.tzinfo is not None for moment in furthest]
    if len(set(zoned)) > 1:
        odd = zoned.index(not zoned[0])
        raise InputError(
            f"{place(odd)}: only one of {texts[0]!r} and {texts[odd]!r} has a time zone; "
            "give every time a zone, or none"
        )
    fitting = {order: each for order, each in readings.items() if len(each) == len(texts)}
    spans = {order: max(each) - min(each) for order, each in fitting.items()}
    if "year_first" in spans and spans["year_first"] > min(spans.values()):
        del fitting["year_first"]  # it would turn the days of 13/01/24 and 14/01/24 into years
    first, *others = map(_ranks, fitting.values())
    for other in others:
        if (first != other).any():
            odd = int((first != other).argmax())
            choices = " or ".join(f'dates = "{order}"' for order in fitting)
            raise InputError(f"{place(odd)}: the date {texts[odd]!r} is ambiguous; set {choices}")
    return first


def _orders(texts: Sequence[str]) -> list[DateOrder]:
    """The ways to read the first date that does not begin with its year."""
    for text in texts:
        date = _DATE.search(text)
        if date and len(date[1]) <= 2:
            if date[2] == ".":
                return ["day_first"]
            short_year = date[4] is not None and len(date[4]) <= 2
            orders: list[DateOrder] = ["day_first", "month_first", "year_first"]
            return orders[: 2 + short_year]
    return ["day_first"]


def _moments(texts: Sequence[str], order: DateOrder) -> list[datetime]:
    """The texts as dates, up to the first that is none."""
    moments = []
    for text in texts:
        try:
            moments.append(_moment(text, order))
        except (ValueError, ArithmeticError):
            break
    return moments


def _moment(text: str, order: DateOrder) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = _DATE.sub(lambda date: _iso_date(date, order), text, count=1)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        if plain_number(text, "."):
            raise
        # dateutil gives GMT+1 the POSIX meaning, an hour behind.
        text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text)
        moment: datetime = parse(text, default=_MONDAY, tzinfos=_offset)
        moment.utcoffset()  # raises if it is a day or more
        return moment


def _iso_date(date: re.Match[str], order: DateOrder) -> str:
    first, _, second, third = date.groups()
    if len(first) > 2 or order == "year_first":
        year, month, day = first, second, third or "1"
    else:
        day, month = (first, second) if order == "day_first" else (second, first)
        year = third or str(_MONDAY.year)
    century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
    return datetime(century + int(year), int(month), int(day)).date().isoformat()


def _offset(name: str | None, seconds: int | None) -> int | None:
    if seconds is not None or name is None:
        return seconds
    if name not in _ZONES:
        raise ValueError(name)
    return _ZONES[name] * 3600
