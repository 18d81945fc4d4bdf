from importlib.metadata import PathDistribution

import pytest

from polyhedge import InputError, PluginError, Strategy
from polyhedge.catalogue import ROLES, Catalogue, default_catalogue
from polyhedge.config.build import build
from polyhedge.config.context import Context

GOOD = """
from polyhedge import hookimpl
@hookimpl
def polyhedge_strategies():
    return {{"{kind}": "{target}"}}
"""
LEADER = "polyhedge_plugins.strategies.follow_the_leader:FollowTheLeader"


@pytest.fixture
def discover(tmp_path, monkeypatch):
    """Installs each module's source as a distribution of its own, and loads them."""

    def install(**sources):
        points = []
        for name, source in sources.items():
            module = f"{name}_{tmp_path.name}"
            (tmp_path / f"{module}.py").write_text(source)
            info = tmp_path / f"{name}-1.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
            (info / "entry_points.txt").write_text(f"[polyhedge]\nsame = {module}\n")
            points += PathDistribution(info).entry_points
        monkeypatch.syspath_prepend(tmp_path)
        return Catalogue.discover(points)

    return install


def test_every_built_in_loads_through_its_entry_point():
    catalogue = default_catalogue()
    ours = [entry for entry in catalogue.entries if entry.package == "polyhedge"]
    assert {entry.role for entry in ours} == set(ROLES)
    assert all(catalogue.entry_of(entry.load()) is entry for entry in ours)
    assert not Catalogue.discover([]).entries


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise RuntimeError('no licence')", "no licence"),
        ("import sys; sys.exit(3)", "SystemExit"),
        (GOOD.format(kind="x", target=LEADER).replace("strategies()", "strategys()"), "strategys"),
        (GOOD.format(kind="x", target=LEADER).replace("return", "return 1 / 0 or"), "division"),
    ],
)
def test_a_broken_plugin_is_listed_and_the_others_work(discover, source, reason):
    catalogue = discover(aaa=source, zzz=GOOD.format(kind="mine", target=LEADER))
    [failure] = catalogue.failures
    assert failure.package == "aaa"
    assert reason in failure.reason
    assert list(catalogue.working("strategy")) == ["mine"]
    with pytest.raises(InputError, match="aaa failed to load"):
        catalogue.entry("strategy", "x")


def test_a_clash_names_both_packages_when_the_name_is_used(discover):
    twin, other = (GOOD.format(kind=kind, target=LEADER) for kind in ("twin", "other"))
    context = Context(catalogue=discover(one=twin, two=twin, three=other))
    assert isinstance(build(Strategy, "other", context), Strategy)
    with pytest.raises(InputError, match="one and two"):
        build(Strategy, "twin", context)


@pytest.mark.parametrize(
    ("target", "message"), [("no_such:Thing", "failed to load"), ("json:JSONDecoder", "subclass")]
)
def test_a_bad_target_fails_only_when_used(discover, target, message):
    catalogue = discover(one=GOOD.format(kind="bad", target=target))
    with pytest.raises(PluginError, match=message):
        catalogue.entry("strategy", "bad").load()
