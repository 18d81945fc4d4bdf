"""What several commands print."""

import json
from contextlib import AbstractContextManager

import click

from polyhedge.report.text import COMPILING, plain


def print_json(value: object) -> None:
    """Strict JSON on standard output."""
    click.echo(json.dumps(plain(value), indent=2, allow_nan=False))


def compilation_notice() -> AbstractContextManager[None]:
    """While this is entered, a long first compilation says so on standard error."""
    from polyhedge.report.compiling import on_slow_compilation

    return on_slow_compilation(lambda: click.echo(COMPILING, err=True))
