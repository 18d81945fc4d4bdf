"""Reading tables: delimited text under any file name, gzip, Parquet and data frames."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polyhedge.arrays import Floats
from polyhedge.errors import InputError
from polyhedge.files.cells import Cells, check_cells
from polyhedge.files.header import find_start
from polyhedge.files.input_files import InputFile
from polyhedge.files.numbers import Mark, is_number
from polyhedge.files.table import Table, unguarded
from polyhedge.files.text import check_unpacked, decode, is_parquet, read_content
from polyhedge.labels import label_text

__all__ = ["Table", "frame_table", "read_cells", "read_matrix", "read_table"]


def read_table(
    file: InputFile,
    expected: Sequence[str] = (),
    *,
    recognised: Callable[[str], bool] | None = None,
    decimal: Mark | None = None,
) -> Table:
    """The rows under the header, which is the line that holds most of the `expected` names.

    `recognised` accepts other spellings of those names. Empty rows and repeats of the header are
    left out. Time and memory are linear in the size of the file.
    """
    content = read_content(file)
    if is_parquet(content):
        return _parquet_table(content, file, decimal)
    cells, separator = _cut(content, file, expected, recognised)
    header = cells.row(0)
    body = np.arange(len(cells.lines)) > 0
    if not all(map(is_number, filter(None, header))):
        alike = pc.equal(cells.columns[0], header[0]).to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(alike & (cells.widths == len(header))).tolist():
            body[row] &= cells.row(row) != header
    names = tuple(map(unguarded, header))
    return _text_table(cells.only(body), names, separator, file, decimal)


def read_cells(file: InputFile) -> list[list[str]]:
    """The texts of a table with no header, row by row, padded with blanks to one width."""
    table = _headless(file, None)
    return [list(row) for row in zip(*map(table.texts, table.columns), strict=True)]


def read_matrix(file: InputFile, decimal: Mark | None = None) -> Floats:
    """The numbers of a table with no header; NaN for a blank."""
    table = _headless(file, decimal)
    return np.ascontiguousarray(table.matrix(range(len(table.columns))))


def frame_table(frame: Any, name: str, decimal: Mark | None = None) -> Table:
    """A pandas data frame as a table, whose first columns are its index."""
    check_cells(frame.size, name)
    if not frame.size:
        raise InputError(f"{name} is empty")
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    index = [(level.name or "", level) for level in levels if level.name not in frame.columns]
    labels, columns = zip(*index, *frame.items(), strict=True)
    names = tuple(unicodedata.normalize("NFC", label_text(label)).strip() for label in labels)
    rows = np.arange(len(frame), dtype=np.int64) + 1
    return Table(name, names, list(map(_array, columns)), rows, None, decimal, len(index))


def _cut(
    content: bytes,
    file: InputFile,
    expected: Sequence[str] = (),
    recognised: Callable[[str], bool] | None = None,
) -> tuple[Cells, str]:
    text = unicodedata.normalize("NFC", decode(content, file))
    start = find_start(text, expected, recognised)
    if start is None:
        raise InputError(f"{file.path} is empty")
    first_line = text.count("\n", 0, start.offset) + 1
    cells = Cells.cut(text[start.offset :], start.separator, first_line, file.path)
    if not len(cells.lines):
        raise InputError(f"{file.path} is empty")
    return cells, start.separator


def _headless(file: InputFile, decimal: Mark | None) -> Table:
    cells, separator = _cut(read_content(file), file)
    names = tuple(str(number + 1) for number in range(cells.widths.max()))
    return _text_table(cells, names, separator, file, decimal)


def _text_table(
    cells: Cells, names: tuple[str, ...], separator: str, file: InputFile, decimal: Mark | None
) -> Table:
    if not len(cells.lines):
        raise InputError(f"{file.path} has no rows under its header")
    if cells.widths.max() > len(names):
        row = int((cells.widths > len(names)).argmax())
        raise InputError(
            f"{file.path}, line {cells.lines[row]}: {cells.widths[row]} cells under a header of "
            f"{len(names)}; name every column, and quote any value that holds {separator!r}"
        )
    return Table(
        str(file.path), names, cells.columns[: len(names)], cells.lines, separator, decimal
    )


def _parquet_table(content: bytes, file: InputFile, decimal: Mark | None) -> Table:
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(pa.BufferReader(content))
        facts = parquet.metadata
        check_cells(facts.num_rows * facts.num_columns, file.path)
        groups = map(facts.row_group, range(facts.num_row_groups))
        check_unpacked(sum(group.total_byte_size for group in groups), file)
        frame = parquet.read(use_threads=False).to_pandas(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.path} is a damaged Parquet file: {error}") from None
    return frame_table(frame, str(file.path), decimal)


def _array(column: Any) -> Any:
    try:
        return _plain(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # mixed types, or tuples
        cells = zip(column, column.isna(), strict=True)
        return _plain(pa.array(["" if gap else label_text(cell) for cell, gap in cells]))


def _plain(array: Any) -> Any:
    """A typed column as float64, or as text where that keeps more: ids, dates, whole numbers."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_duration(array.type):
        return pc.divide(array.cast(pa.duration("ns")).cast(pa.int64()).cast("f8", safe=False), 1e9)
    if pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
        return array.cast(pa.float64())
    return pc.utf8_normalize(pc.utf8_trim_whitespace(array.cast(pa.large_string())), "NFC")
