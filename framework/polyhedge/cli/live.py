"""The commands that work on a learner file. Each is one transaction, and prints after it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
import click

from polyhedge.cli.notices import compilation_notice, print_json
from polyhedge.errors import InputError
from polyhedge.files.numbers import find_mark, plain_number
from polyhedge.labels import Label, label_text
from polyhedge.live.learner import Learner
from polyhedge.protocols.feedback import Reveals
from polyhedge.report.text import columns, number

_TABLE_ENDINGS = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".parquet", ".pq")

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_ticket = click.argument("ticket", type=int)
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _say(as_json: bool, facts: dict[str, Any], *lines: str) -> None:
    if as_json:
        print_json(facts)
    else:
        click.echo("\n".join(lines))


def _joined(labels: Iterable[Label]) -> str:
    return ", ".join(map(label_text, labels))


@click.command()
@click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
@_file
@click.option("--problem", help="Which [[problem]] of a study to take.")
@click.option("--strategy", help="Which [[strategy]] of a study to take, or any kind.")
@_json
def start(
    config: Path, file: Path, problem: str | None, strategy: str | None, as_json: bool
) -> None:
    """Make the learner that CONFIG describes, in the new file FILE."""
    from polyhedge.live.config import learner_from_file

    if file.exists() and file.stat().st_size:
        raise InputError(f"{file} exists already; name a new file, or remove that one")
    with compilation_notice():
        learner = learner_from_file(config, problem, strategy)
        now, coordinates = learner.status(), learner.decision_set.dimension
    learner.save(file)
    facts: dict[str, Any] = {"file": str(file), "strategy": now.strategy, "notes": now.notes}
    facts |= {"coordinates": coordinates, "loss_range": now.loss_range}
    limits = [] if now.loss_range is None else [f"Values must lie in {list(now.loss_range)}."]
    head = f"Started {file}: {now.strategy} over {coordinates:,} coordinates."
    _say(as_json, facts, head, *now.notes, *limits)


@click.command()
@_file
@click.option("--unavailable", "-u", multiple=True, metavar="LABEL", help="Avoid it; repeatable.")
@_json
def ask(file: Path, unavailable: tuple[str, ...], as_json: bool) -> None:
    """Print a ticket and the labels to play, one to a line, routes in travel order."""
    with compilation_notice(), Learner.open(file) as learner:
        decision = learner.ask(unavailable)
    chances = decision.probabilities
    facts = {
        "ticket": decision.ticket,
        "labels": decision.labels,
        "probabilities": chances and {label_text(label): p for label, p in chances.items()},
    }
    _say(as_json, facts, f"ticket {decision.ticket}", *map(label_text, decision.labels))


# Values may begin with a minus, and click would find the option -h inside "-north=3".
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@_file
@_ticket
@click.argument("values", nargs=-1, required=True)
@_json
def tell(file: Path, ticket: int, values: tuple[str, ...], as_json: bool) -> None:
    """Report what the decision with TICKET cost.

    VALUES are LABEL=LOSS pairs, less any that are missing; or a number for each label, in the
    order that `ask` printed; or one total under bandit feedback; or the signal.
    """
    with compilation_notice(), Learner.open(file) as learner:
        counted = learner.tell(ticket, _feedback(values, learner.feedback.reveals))
    _acknowledge(as_json, ticket, counted, "told")


def _feedback(values: tuple[str, ...], kind: Reveals) -> Any:
    if kind is Reveals.SIGNAL:
        return " ".join(values)
    if not any("=" in value for value in values):
        numbers = [_number(value, values) for value in values]
        return numbers[0] if len(numbers) == 1 else numbers
    readings: dict[str, str] = {}
    for value in values:
        label, equals, reading = value.rpartition("=")
        if not equals or label in readings:
            raise InputError(f"{value!r}: give each label once, as LABEL=LOSS")
        readings[label] = reading
    typed = readings.values()
    return {label: _number(text, typed) if text else None for label, text in readings.items()}


def _number(text: str, beside: Iterable[str]) -> float:
    """`3.5` or `3,5`. `1,234` could be either, and so could `1.234` beside a decimal comma."""
    mark, doubtful = find_mark([text])
    if doubtful and ("," in text or find_mark(beside)[0] == ","):
        point, comma = plain_number(text, "."), plain_number(text, ",")
        raise InputError(f"{text!r} may be {point} or {comma}; use decimal points throughout")
    try:
        return float(plain_number(text, mark or ".") or text)
    except ValueError:
        raise InputError(f"{text!r} is not a number; write it like 1234.5") from None


def _acknowledge(as_json: bool, ticket: int, counted: bool, status: str) -> None:
    line = f"ticket {ticket} {status}" if counted else f"ticket {ticket} was {status} already"
    _say(as_json, {"ticket": ticket, "status": status, "repeat": not counted}, line)


@click.command()
@_file
@_ticket
@_json
def abandon(file: Path, ticket: int, as_json: bool) -> None:
    """Close a ticket that will get no feedback."""
    with compilation_notice(), Learner.open(file) as learner:
        counted = learner.abandon(ticket)
    _acknowledge(as_json, ticket, counted, "abandoned")


@click.command()
@_file
@_json
def status(file: Path, as_json: bool) -> None:
    """Show rounds, open tickets, the best guess, and each label's mean and count."""
    with compilation_notice():
        now = Learner.load(file).status()
    estimates = {label_text(label): attrs.asdict(e) for label, e in now.estimates.items()}
    rows = [(label, number(e["mean"], 6), number(e["count"])) for label, e in estimates.items()]
    _say(
        as_json,
        attrs.asdict(now, recurse=False) | {"estimates": estimates},
        f"strategy: {now.strategy}",
        *now.notes,
        f"rounds: {now.rounds} ({now.told} told, {now.abandoned} abandoned)",
        f"open tickets: {_joined(now.open_tickets) or 'none'}",
        f"best guess: {'none yet' if now.best_guess is None else _joined(now.best_guess)}",
        *([columns([("label", "mean", "count"), *rows], right=(1, 2))] if rows else []),
    )


@click.command()
@_file
@click.argument("table", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace TABLE if it exists.")
def log(file: Path, table: Path, overwrite: bool) -> None:
    """Write every decision and its feedback to TABLE, a .csv or .parquet file."""
    from polyhedge.files.writing import write_table

    frame = Learner.load(file).log()
    if table.exists() and table.samefile(file):
        raise InputError(f"{table} is the learner itself; name a new file")
    if not table.name.lower().endswith(_TABLE_ENDINGS):
        raise InputError(f"{table} must end in one of {', '.join(_TABLE_ENDINGS)}")
    if table.exists() and not overwrite:
        raise InputError(f"{table} exists already; name a new file, or add --overwrite")
    write_table(frame, table)
    click.echo(f"Wrote {len(frame):,} rows to {table}.")
