"""The report as one HTML page that needs nothing else."""

import base64
import json
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

import jinja2

from polyhedge.report import tables

if TYPE_CHECKING:
    from polyhedge.harness.results import Results


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["tables"] = tables
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def report_page(
    results: "Results", pictures: Mapping[str, Mapping[str, bytes]], config: str | None
) -> str:
    """`pictures` holds each problem's PNGs by kind; `config` is the study's file, if it had one."""
    config = config or json.dumps(results.summary["config"], indent=2, ensure_ascii=False)
    template = _templates().get_template("report.html")
    return template.render(results=results, pictures=pictures, config=config)


def notebook_view(results: "Results") -> str:
    return _templates().get_template("notebook.html").render(results=results)
