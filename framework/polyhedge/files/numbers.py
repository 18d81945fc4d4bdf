"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, TypeAlias

Mark: TypeAlias = Literal[".", ","]
"""The character before a number's decimals."""

NO_VALUE = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
"""What stands in a column of numbers where there is none."""

_FORMS: dict[Mark, re.Pattern[str]] = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands in dict[Mark, str]({".": ",", ",": "."}).items()
}


def plain_number(text: str, mark: Mark) -> str | None:
    """`text` as `float` reads it, such as 1234.5 for `1.234,5`; None if it is no number."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if not _FORMS[mark].fullmatch(text):
        return None
    return re.sub(rf"[^\deE+{mark}-]", "", text).replace(mark, ".")


def is_number(text: str) -> bool:
    return any(plain_number(text, mark) for mark in _FORMS)


def find_mark(texts: Iterable[str]) -> tuple[Mark | None, str | None]:
    """The mark shown by the first text that only one fits, as `0,5` and `1,234.5` do.

    If there is no such text: None, and the first one that the two marks read differently.
    """
    doubtful = None
    for text in texts:
        if "." in text or "," in text:
            fitting = [mark for mark in _FORMS if plain_number(text, mark)]
            if len(fitting) == 1:
                return fitting[0], None
            if fitting and doubtful is None:
                doubtful = text
    return None, doubtful


def doubt(text: str) -> str:
    """Why `1,234` or `1.234` cannot be read, and what settles it."""
    point, comma = plain_number(text, "."), plain_number(text, ",")
    return f'{text!r} may be {point} or {comma}; set decimal = "." or decimal = "," to say which'
