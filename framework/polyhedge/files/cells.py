"""Cutting delimited text into cells."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from polyhedge.arrays import Bools, Ints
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
    unquoted = re.sub(r'"[^"]*"|["\']', "x", line.strip())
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
    """The rows that hold anything, as an Arrow array of trimmed texts for each column."""

    columns: list[Any]
    widths: Ints
    """Up to each row's last cell that is not blank."""
    lines: Ints

    @classmethod
    def cut(cls, text: str, separator: str, first_line: int, name: object) -> "Cells":
        # A quote that is never closed swallows the added line, and so shows itself.
        text += "\n\n"
        count = text.count("\n")
        check_cells(count + (separator != " ") * text.count(separator), name)
        columns, lines = _even_columns(text, separator, count, name), np.arange(count) + first_line
        if columns is None:
            columns, lines = _uneven_columns(text, separator, first_line, name)
        widths = np.zeros(len(lines), dtype=np.int64)
        for position, column in enumerate(columns):
            columns[position] = pc.utf8_trim_whitespace(column).combine_chunks()
        for position in reversed(range(len(columns))):
            widths[(widths == 0) & _filled(columns[position])] = position + 1
        return cls(columns[: widths.max()], widths, lines).only(widths > 0)

    def row(self, row: int) -> list[str]:
        return [column[row].as_py() for column in self.columns[: self.widths[row]]]

    def only(self, kept: Bools) -> "Cells":
        rows = np.flatnonzero(kept)
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            columns = [column.slice(rows[0], len(rows)) for column in self.columns]
        else:
            columns = [column.take(rows) for column in self.columns]
        return Cells(columns, self.widths[rows], self.lines[rows])


def _filled(texts: Any) -> Bools:
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    return offsets[1:] > offsets[:-1]


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _even_columns(text: str, separator: str, lines: int, name: object) -> list[Any] | None:
    """The quick way, for text whose every line is one row of the same width; else None."""
    if separator == " " or ('"' in text and ' "' in text):
        return None
    most = text.count(separator, 0, text.index("\n")) + 1
    check_cells(most * lines, name)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**22, autogenerate_column_names=True
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={f"f{n}": _TEXT for n in range(most)}),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns) if table.num_rows == lines else None


def _uneven_columns(
    text: str, separator: str, first_line: int, name: object
) -> tuple[list[Any], Ints]:
    """The columns, with short rows padded, and the line on which each row begins."""
    reader = csv.reader((line[0] for line in re.finditer(r".*\n", text)), **_dialect(separator))
    ends = [0]

    def rows() -> Iterator[list[str]]:
        for row in reader:
            ends.append(reader.line_num)
            yield row or [""]

    remaining, chunks, width = rows(), [], 0
    try:
        while chunk := list(islice(remaining, 1000)):
            width = max(width, *map(len, chunk))
            check_cells(width * len(ends), name)
            chunks.append([pa.array(cells, _TEXT) for cells in zip_longest(*chunk, fillvalue="")])
    except csv.Error as error:
        line = first_line + ends[-1]
        raise InputError(f"{name}, line {line}: {error}; is a quote left open?") from None
    if ends[-1] - ends[-2] > 1:
        raise InputError(f"{name}, line {first_line + ends[-2]}: a quote is never closed")
    for arrays in chunks:
        arrays += [pa.array([""] * len(arrays[0]), _TEXT)] * (width - len(arrays))
    columns = [pa.chunked_array(arrays) for arrays in zip(*chunks, strict=True)]
    return columns, np.array(ends[:-1]) + first_line
