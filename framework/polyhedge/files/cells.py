"""Cutting delimited text into cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyhedge.arrays import Ints
from polyhedge.errors import InputError

MOST_CELLS = 100_000_000
"""No table has more cells than this, counting the blank ones."""

_TEXT = pa.large_string()


def check_cells(count: int, name: object) -> None:
    if count > MOST_CELLS:
        raise InputError(f"{name} has {count:,} cells, past the limit of {MOST_CELLS:,}")


def separator_of(line: str) -> str | None:
    """What separates the cells of one line. A comma yields to a tab or a semicolon."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]
    unquoted = re.sub(r'"[^"]*"|["\']', "x", line.strip(" "))
    try:
        return sniffer.sniff(unquoted, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return None


def cut_line(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line, without the blank ones at its end."""
    try:
        cells = [c.strip() for c in next(csv.reader([line], **_dialect(separator)), [])]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


@attrs.frozen(eq=False)
class Cells:
    """The rows that hold anything. Row i is `texts[starts[i] : starts[i] + widths[i]]`."""

    texts: Any
    """An Arrow array of trimmed texts."""
    starts: Ints
    widths: Ints
    """Up to each row's last cell that is not blank."""
    lines: Ints

    @classmethod
    def cut(cls, text: str, separator: str, first_line: int, name: object) -> "Cells":
        check_cells(text.count(separator) * (separator != " ") + text.count("\n"), name)
        if '"' in text or separator == " ":
            rows, lines = _quoted_rows(text, separator, first_line, name)
        else:
            whole = pc.split_pattern(pa.array([text], _TEXT), "\n").flatten()
            rows, lines = pc.split_pattern(whole, separator), np.arange(len(whole)) + first_line
        texts = pc.utf8_trim_whitespace(rows.flatten())
        offsets = rows.offsets.to_numpy().astype(np.int64)
        filled = pc.not_equal(texts, "").to_numpy(zero_copy_only=False)
        ends = np.arange(1, len(texts) + 1, dtype=np.int32) * filled
        widths = np.maximum.reduceat(ends, offsets[:-1]) - offsets[:-1]
        kept = widths > 0
        return cls(texts, offsets[:-1][kept], widths[kept], lines[kept])

    def row(self, row: int) -> list[str]:
        texts: list[str] = self.texts.slice(self.starts[row], self.widths[row]).to_pylist()
        return texts

    def column(self, column: int) -> Any:
        """One cell of each row, as an Arrow array; null where the row ends earlier."""
        return self.texts.take(pa.array(self.starts + column, mask=self.widths <= column))

    def only(self, rows: Any) -> "Cells":
        return Cells(self.texts, self.starts[rows], self.widths[rows], self.lines[rows])


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _quoted_rows(text: str, separator: str, first_line: int, name: object) -> tuple[Any, Ints]:
    """Every row as an Arrow list, and the line on which each begins."""
    # A quote that is never closed swallows this last line, and so shows itself.
    reader = csv.reader(io.StringIO(text + "\n\n"), **_dialect(separator))
    ends = [0]

    def rows() -> Iterator[list[str]]:
        for row in reader:
            ends.append(reader.line_num)
            yield row or [""]

    remaining, chunks = rows(), []
    try:
        while chunk := list(islice(remaining, 1000)):
            chunks.append(pa.array(chunk, pa.large_list(_TEXT)))
    except csv.Error as error:
        line = first_line + ends[-1]
        raise InputError(f"{name}, line {line}: {error}; is a quote left open?") from None
    if ends[-1] - ends[-2] > 1:
        raise InputError(f"{name}, line {first_line + ends[-2]}: a quote is never closed")
    return pa.concat_arrays(chunks), np.array(ends[:-1]) + first_line
