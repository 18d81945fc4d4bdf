"""Writing a table that other programs will open."""

import os
import re
import uuid
from pathlib import Path
from typing import Any

from polyhedge.errors import InputError

_FORMULA = re.compile(r"[=+@\t\r-]")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")


def write_table(frame: Any, path: str | os.PathLike[str]) -> None:
    """Write a pandas data frame, without its index, as Parquet or CSV by the file's ending.

    The file appears whole or not at all. In CSV, a text that a spreadsheet would run as a formula
    gets an apostrophe in front, which `read_table` takes off again.
    """
    path = Path(path)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame.to_parquet(scratch, index=False)
        else:
            guarded = frame.apply(lambda c: c if c.dtype.kind in "biufmM" else c.map(_guarded))
            separator = "\t" if ".tsv" in path.suffixes else ","
            guarded.rename(columns=_guarded).to_csv(scratch, index=False, sep=separator)
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def _guarded(cell: object) -> object:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if risky else cell
