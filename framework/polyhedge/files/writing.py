"""Writing files that other programs will open."""

import gzip
import os
import re
import uuid
from pathlib import Path
from typing import Any

from polyhedge.errors import InputError

_FORMULA = re.compile(r"[=+@\t\r-]")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")


def write_bytes(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        scratch.write_bytes(content)
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def write_table(frame: Any, path: str | os.PathLike[str]) -> None:
    """Write a pandas data frame, without its index, as Parquet or CSV by the file's ending.

    In CSV, a text that a spreadsheet would run as a formula gets an apostrophe in front, which
    `read_table` takes off again.
    """
    path = Path(path)
    endings = path.name.lower().split(".")[1:]
    if endings[-1:] in (["parquet"], ["pq"]):
        return write_bytes(path, frame.to_parquet(index=False))
    guarded = frame.rename(columns=_guarded)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biufmM":
            guarded.isetitem(position, column.map(_guarded))
    text = guarded.to_csv(index=False, sep="\t" if "tsv" in endings else ",")
    content = text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark
    return write_bytes(path, gzip.compress(content) if endings[-1:] == ["gz"] else content)


def _guarded(cell: object) -> object:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell)
    return f"'{cell}" if risky else cell
