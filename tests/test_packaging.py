"""polyhedge as its users get it: from a wheel or a git URL, outside the checkout.

One new environment holds the dependencies, the wheel and the example plugin. The other
installations go into folders that are put ahead of it on the path.
"""

import json
import os
import re
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PLUGIN = "polyhedge-example-plugin"
LEFT_OUT = ("PYTHON", "PYTEST_", "NUMBA_", "XDG_", "MPL", "POLYHEDGE_", "VIRTUAL_ENV")
SMALL_STUDY = """
horizon = 300
runs = 2
strategy = ["hedge", "uniform"]

[[problem]]
name = "arms"
set = { kind = "experts", count = 3 }
feedback = "full"
losses = { kind = "bernoulli", gap = 0.5 }
"""


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", with_pip=True, symlinks=True)

    def run(self, program, *arguments, **variables):
        """What it printed. It must succeed."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(LEFT_OUT)}
        done = subprocess.run(
            [self.folder / "venv/bin" / program, *arguments],
            cwd=self.folder,
            env=inherited | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *arguments):
        self.run("pip", "install", "--quiet", "--no-compile", *arguments)

    def homes(self, **variables):
        """The folders from which the three packages are imported."""
        names = "polyhedge, polyhedge_sets, polyhedge_plugins"
        script = f"import {names}\nfor each in {names}: print(each.__path__[0])"
        found = self.run("python", "-c", script, **variables)
        return {Path(line).parent.resolve() for line in found.splitlines()}

    def regrets(self, config, out, *options, **variables):
        self.run("polyhedge", "compare", config, "--out", out, *options, **variables)
        assert "<html" in (out / "report.html").read_text(encoding="utf-8")
        cells = json.loads((out / "summary.json").read_text())["results"]
        assert {cell["status"] for cell in cells} == {"ok"}
        return {(cell["problem"], cell["strategy"]): cell["regret"]["mean"] for cell in cells}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    clean = Environment(tmp_path_factory.mktemp("clean").resolve())
    clean.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "wheels", ROOT)
    (clean.wheel,) = (clean.folder / "wheels").glob("polyhedge-*.whl")
    clean.install(clean.wheel, shutil.copytree(ROOT / "examples" / PLUGIN, clean.folder / "plugin"))
    return clean


def test_the_wheel_and_the_plugin_play_each_others_kinds(clean, tmp_path):
    (home,) = clean.homes()
    assert home.is_relative_to(clean.folder / "venv")
    regret = clean.regrets("plugin/study.toml", tmp_path / "out", "--workers", "1")
    assert regret["grid", "epsilon_greedy"] < regret["grid", "uniform"] / 2
    assert regret["backup", "thompson"] < regret["backup", "uniform"] / 2


def test_the_installed_plugin_passes_its_checks(clean):
    report = json.loads(clean.run("polyhedge", "check", PLUGIN, "--json"))
    kinds = {row["kind"] for row in report["checks"]}
    assert kinds == {"windows", "epsilon_greedy", "lossy", "daily_load"}
    assert report["passed"] == len(report["checks"])

    clean.install("pytest")
    assert f"{report['passed']} passed" in clean.run("pytest", "-q", "plugin/tests")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_an_install_from_a_git_url_runs_the_demo(clean, tmp_path):
    site, demo = tmp_path.resolve() / "site", tmp_path / "demo.toml"
    clean.install("--no-deps", "--target", site, f"git+{ROOT.as_uri()}")
    assert clean.homes(PYTHONPATH=site) == {site}
    text = (ROOT / "examples/demo.toml").read_text(encoding="utf-8")
    text = re.sub(r"(?m)^(horizon|runs) *=.*", "", text)
    demo.write_text(f"horizon = 10000\nruns = 2\n{text}", encoding="utf-8")
    regret = clean.regrets(demo, tmp_path / "out", "--workers", "0", PYTHONPATH=site)
    assert regret["grid", "comband"] < regret["grid", "uniform"] / 2


@pytest.mark.parametrize("has_home", [True, False], ids=["with a home", "with no home"])
def test_a_read_only_installation_works(clean, tmp_path, has_home):
    """Permissions do not stop root, so a plain file stands where each cache folder would go."""
    site, home, study = (tmp_path.resolve() / name for name in ("site", "home", "study.toml"))
    clean.install("--no-deps", "--target", site, clean.wheel)
    for folder in {path.parent for path in site.glob("polyhedge*/**/*.py")}:
        (folder / "__pycache__").touch()
    home.mkdir() if has_home else home.touch()
    study.write_text(SMALL_STUDY)
    before = {path: path.stat().st_mtime_ns for path in site.rglob("*")}

    assert clean.homes(PYTHONPATH=site) == {site}
    regret = clean.regrets(study, tmp_path / "out", "--workers", "1", PYTHONPATH=site, HOME=home)
    assert regret["arms", "hedge"] < regret["arms", "uniform"] / 2
    assert {path: path.stat().st_mtime_ns for path in site.rglob("*")} == before
    assert any(home.rglob("*.nbi")) == has_home
