"""Reading a config file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from polyhedge.config.context import Context
from polyhedge.errors import InputError
from polyhedge.files.input_files import InputFile
from polyhedge.files.text import decode, read_content

_BACKSLASH = "in double quotes a backslash is an escape: write a path with / or in 'single quotes'"
_MANGLED_PATH = re.compile(r'''(?m)^(?:[^#"'\n]|"[^"\n]*")*?"[^"\\\n]*\\[btnfr][^"\n]*\.\w+"''')
"""Valid TOML that is not what was meant, such as the tab in "data\\times.csv"."""

_HINTS = (
    (r'=.*"[^"]*\\', _BACKSLASH),
    (r"[“”‘’„]", "use straight quotes"),
    (r"=\s*[+-]?\d+,\d", "write a number with a decimal point and no thousands separator"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    (r"=\s*[+-]?\.\d", "write a zero before the decimal point"),
    (r"=\s*(?!true|false)([^\W\d]|[$~./]|0\d)", "text needs quotes"),
    (r"\xa0", "the line holds a no-break space"),
    (r"^\s*\w+\s*:", "write key = value"),
)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tables of a TOML file. A syntax error names the line, and the likely cause."""
    file = InputFile.from_config(Path(path), Context())
    text = decode(read_content(file), file)
    if mangled := _MANGLED_PATH.search(text):
        line = text.count("\n", 0, mangled.start()) + 1
        raise InputError(f"{file.path}, line {line}: `{mangled[0].strip()}`: {_BACKSLASH}")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(_explained(str(error), text, file.path)) from None
    except (RecursionError, ValueError):
        raise InputError(f"{file.path} nests too deeply or holds too long a number") from None


def _explained(message: str, text: str, path: Path) -> str:
    lines = text.rstrip("\n").split("\n")
    cause, _, where = message.rpartition(" (at ")
    found = re.match(r"line (\d+)", where)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    line = lines[number - 1].strip(" \t")[:200]
    if cause.startswith("Cannot"):
        hint = "; a key or a [table] may appear only once, and a [[table]] may repeat"
    else:
        hint = next((f"; {fix}" for pattern, fix in _HINTS if re.search(pattern, line)), "")
    return f"{path}, line {number}: {cause[:1].lower()}{cause[1:]} in `{line}`{hint}"
