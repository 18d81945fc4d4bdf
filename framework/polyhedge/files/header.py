"""Finding the line at which a table begins, below any title."""

import re
import statistics
import unicodedata
from collections.abc import Callable, Sequence
from itertools import islice

import attrs

from polyhedge.files.cells import cut_line, separator_of
from polyhedge.files.numbers import NO_VALUE, is_number

MOST_TITLE_LINES = 100

_ONE_COLUMN = "\t"


def folded(name: str) -> str:
    """A column name without regard to letter case or spacing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@attrs.frozen
class Start:
    """Where a table begins: the offset of its first line in the text, and that line's cells."""

    offset: int
    separator: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_start(
    text: str, expected: Sequence[str] = (), recognised: Callable[[str], bool] | None = None
) -> Start | None:
    """The first line with the most expected names; failing that, the first of the usual width.

    A number counts as a name only in a line fuller than all above it. Otherwise a row of data
    such as `0,1` would pass for the header, and the rows above it for a title.
    """
    found = re.finditer(r"^[ \t,;|\"]*+[^\n].*", text, re.MULTILINE)
    lines = list(islice(found, MOST_TITLE_LINES + 1))
    names = set(map(folded, expected))
    punctuated = [name for name in expected if re.search(r"[\t;,|]", name)]
    starts: list[Start] = []
    best, most, fullest = None, 0, 0
    for index, line in enumerate(lines):
        below = [other[0] for other in lines[index + 1 : index + 4]]
        separator = _separator(line[0], below, names, punctuated)
        start = Start(line.start(), separator, cut_line(line[0], separator))
        cells = {cell for cell in start.cells if start.filled > fullest or not _numeric(cell)}
        score = sum(folded(c) in names or bool(recognised and c and recognised(c)) for c in cells)
        if score > most:
            best, most = start, score
            if score >= len(names):
                break
        fullest = max(fullest, start.filled)
        starts.append(start)
    if best or not starts:
        return best
    usual = statistics.median_high(len(start.cells) for start in starts)
    return next(s for s in starts if len(s.cells) >= usual or (s.filled and _all_numeric(s.cells)))


def _all_numeric(cells: list[str]) -> bool:
    return all(cell in NO_VALUE or _numeric(cell) for cell in cells)


def _numeric(cell: str) -> bool:
    return cell.isdigit() or is_number(cell)


def _separator(line: str, below: list[str], names: set[str], punctuated: list[str]) -> str:
    masked = line
    for name in punctuated if ";" in line else ():
        masked = masked.replace(name, "x")
    if separator := separator_of(masked):
        return separator
    words = {len(cut_line(each, " ")) for each in (line, *below)}
    return " " if len(words) == 1 and words != {1} and folded(line) not in names else _ONE_COLUMN
