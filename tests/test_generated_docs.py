"""The generated pages of the manual are current, and leave nothing out."""

import runpy
from pathlib import Path

import pytest

from polyhedge import Learner
from polyhedge.parameters import fields_of

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(DOCS / "generate.py"))


def test_the_pages_are_current(generator):
    for name, text in generator["pages"]().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, f"{name} is stale: `make docs`"


def test_every_parameter_is_explained_under_its_kind(generator):
    page = (DOCS / "reference.md").read_text(encoding="utf-8")
    for entry in generator["built_in"]().entries:
        section = page.split(f"\n## {generator['SECTIONS'][entry.role][0]}\n")[1]
        part = section.split(f"\n### `{entry.kind}`\n")[1].split("\n#")[0]
        for field in fields_of(entry.load()):
            assert field.parameter.doc, f"{entry.kind}.{field.name} has no description"
            assert f"\n| `{field.name}` |" in part


def test_every_keyword_of_a_learner_is_there():
    page = (DOCS / "reference.md").read_text(encoding="utf-8")
    section = page.split("\n## Learner\n")[1].split("\n#")[0]
    keywords = Learner.__init__.__annotations__.keys() - {"decision_set", "return"}
    assert {name for name in keywords if f"| `{name}` |" in section} == keywords
