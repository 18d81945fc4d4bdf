"""Arrays given in Python, with every fault placed in its cell."""

from typing import Any, NoReturn

import numpy as np

from polyhedge import ConfigError, Floats


def number_array(name: str, value: Any, gaps: bool = False) -> Floats:
    """A list or a matrix of finite numbers, as a new array. `gaps` allows None and NaN too."""
    try:
        array = np.asarray(value)
        numbers = None if array.dtype.kind in "cmM" else array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        numbers = None
    if numbers is None or numbers.ndim not in (1, 2) or not numbers.size:
        _refuse(name, value)
    if np.ma.isMaskedArray(value):
        numbers[np.ma.getmaskarray(value)] = np.nan
    faulty = np.isinf(numbers) if gaps else ~np.isfinite(numbers)
    if faulty.any():
        cell = np.unravel_index(faulty.argmax(), faulty.shape)
        shown = "NaN or missing" if np.isnan(numbers[cell]) else numbers[cell]
        place = name + "".join(f"[{index}]" for index in cell)
        raise ConfigError([(place, f"must be a finite number, not {shown}")])
    return numbers


def check_rows(name: str, value: Any) -> None:
    """Name the first cell that is missing, extra or no number, if there is one."""
    rows = _items(value) or []
    width = len(_items(rows[0]) or ()) if rows else 0
    for index, row in enumerate(rows):
        cells = _items(row)
        if cells is None and not width:
            _check_cell(f"{name}[{index}]", row)
            continue
        cells = [row] if cells is None else cells
        check_width(f"{name}[{index}]", len(cells), width)
        for column, cell in enumerate(cells):
            _check_cell(f"{name}[{index}][{column}]", cell)


def check_width(row: str, cells: int, width: int) -> None:
    """Name the first missing or extra cell of a row that is not as wide as the first."""
    if cells != width:
        state = "is missing" if cells < width else "is extra"
        cause = f"{state}: this row has {cells} cells, and the first has {width}"
        raise ConfigError([(f"{row}[{min(cells, width)}]", cause)])


def _refuse(name: str, value: Any) -> NoReturn:
    check_rows(name, value)
    raise ConfigError([(name, f"must be numbers in a list or in rows, not {value!r:.60}")])


def _items(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | range):
        return list(value)
    listed = np.asarray(value).tolist() if hasattr(value, "ndim") else None
    return listed if isinstance(listed, list) else None


def _check_cell(place: str, cell: Any) -> None:
    try:
        float(np.nan if cell is None else cell)
    except (TypeError, ValueError, OverflowError):
        raise ConfigError([(place, f"must be a number, not {cell!r:.60}")]) from None
