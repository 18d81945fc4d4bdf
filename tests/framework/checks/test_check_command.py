"""`polyhedge check`, beside other plugins in any state."""

import json
import sys

import pytest
from click.testing import CliRunner

import polyhedge
from polyhedge.cli import main
from tests.support.installing import installed

HOOK = "from polyhedge import hookimpl\n@hookimpl\ndef polyhedge_{}():\n    return {!r}\n"
WRONG = "tests.support.wrong_plugins"
SOURCES = {
    "sound": HOOK.format("decision_sets", {"pairs": f"{WRONG}:OraclePairs"}) + "print('hello')",
    "plain": HOOK.format("strategies", {"ucb": f"{WRONG}:Ucb"}),
    "rival": HOOK.format("decision_sets", {"pairs": f"{WRONG}:Pairs"}),
    "leaky": HOOK.format("feedback", {"leaky": f"{WRONG}:ForgetsToMask"}),
    "usurper": HOOK.format("feedback", {"bandit": f"{WRONG}:Readings"}),
    "dangling": HOOK.format("strategies", {"gone": "nowhere:Gone"}),
    "unfinished": HOOK.format("strategies", {"abstract": "polyhedge:Strategy"}),
    "misspelt": HOOK.format("strategys", {}),
    "crashing": "raise RuntimeError('no licence')",
    "exiting": "raise SystemExit(3)",
    "silent": "",
}


@pytest.fixture(autouse=True)
def _all_installed(tmp_path):
    for name, source in SOURCES.items():
        (tmp_path / f"{name}_plugin.py").write_text(source)
    with installed(tmp_path, {name: {"main": f"{name}_plugin"} for name in SOURCES}):
        yield


def check(*arguments):
    return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)


def test_a_sound_package_passes_whatever_else_is_installed():
    result = check("sound", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["failed"], report["not_run"]) == (0, 0, 0)
    assert report["passed"] == len(report["checks"])
    assert {"oracle", "seeding"} <= {row["check"] for row in report["checks"]}
    assert "hello" in result.stderr


def test_no_other_plugin_is_imported():
    assert check("plain").exit_code == 0
    assert [name for name in SOURCES if f"{name}_plugin" in sys.modules] == ["plain"]


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("leaky", "FAILED observations on examples[0]: it leaks values where `seen` is 0"),
        ("usurper", "FAILED registered: polyhedge registers this name too"),
        ("dangling", "No module named 'nowhere'"),
        ("unfinished", "abstract method"),
        ("misspelt", "unknown hook 'polyhedge_strategys'"),
        ("crashing", "RuntimeError: no licence"),
        ("exiting", "SystemExit: 3"),
        ("silent", "register nothing"),
    ],
)
def test_a_faulty_package_ends_with_1_and_the_reason(package, words):
    result = check(package)
    assert result.exit_code == 1
    assert words in result.stdout


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("suond", "is not installed; did you mean 'sound'?"),
        ("numpy", "has no entry point"),
        ("", "is not installed"),
    ],
)
def test_what_is_no_plugin_package_ends_with_2(package, words):
    result = check(package)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_refusal_still_gives_advice_beside_broken_strategies():
    with pytest.raises(polyhedge.UnsupportedError, match=r"work here: .*thompson"):
        polyhedge.Learner({"kind": "m_sets", "items": 3, "choose": 2}, "follow_the_leader")
