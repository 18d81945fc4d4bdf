"""`polyhedge list`."""

import inspect
from collections import defaultdict
from typing import Any

import attrs
import click

from polyhedge.catalogue import ROLES, Catalogue, Failure, default_catalogue
from polyhedge.cli.notices import print_json
from polyhedge.errors import PluginError
from polyhedge.report.text import columns


def inventory(catalogue: Catalogue) -> dict[str, Any]:
    """Every kind that loads, the names that clash, and what failed, as JSON values."""
    kinds: dict[str, list[dict[str, str]]] = {role: [] for role in ROLES}
    failures = list(catalogue.failures)
    owners = defaultdict(list)
    for entry in sorted(catalogue.entries, key=lambda entry: (entry.kind, entry.package)):
        owners[entry.role, entry.kind].append(entry.package)
        try:
            summary = inspect.cleandoc(entry.load().__doc__ or "").partition("\n")[0]
        except PluginError as error:
            failures.append(Failure(entry.package, f"{entry.role} {entry.kind}", str(error)))
            continue
        origin = {"package": entry.package, "version": entry.version}
        kinds[entry.role].append({"kind": entry.kind, **origin, "summary": summary})
    clashes = [
        {"role": role, "kind": kind, "packages": packages}
        for (role, kind), packages in owners.items()
        if len(packages) > 1
    ]
    return {"kinds": kinds, "clashes": clashes, "failures": list(map(attrs.asdict, failures))}


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_command(as_json: bool) -> None:
    """Show what is registered, by which package, and which plugins failed to load."""
    found = inventory(default_catalogue())
    if as_json:
        print_json(found)
        return
    sections = {
        role: [(k["kind"], f"{k['package']} {k['version']}", k["summary"]) for k in kinds]
        for role, kinds in found["kinds"].items()
    }
    clashes = [(c["role"], c["kind"], " and ".join(c["packages"])) for c in found["clashes"]]
    sections["registered twice, and so unusable"] = clashes
    sections["failed to load"] = [tuple(failure.values()) for failure in found["failures"]]
    blocks = (f"{title}\n{columns(rows, indent=2)}" for title, rows in sections.items() if rows)
    click.echo("\n\n".join(blocks))
