"""The example scripts show what they claim, with the published data and without it."""

import runpy

import pytest

from tests.support.examples import EXAMPLES

SLOW_IF_PUBLISHED = [False, pytest.param(True, marks=pytest.mark.slow)]


@pytest.fixture(params=[False, True], ids=["simulated", "published"])
def published(request, monkeypatch, tmp_path):
    if request.param:
        monkeypatch.setenv("POLYHEDGE_DATA", str(request.getfixturevalue("data")))
    else:
        monkeypatch.delenv("POLYHEDGE_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    return request.param


def run(name, *arguments):
    return runpy.run_path(str(EXAMPLES / name))["main"](*arguments)


@pytest.mark.parametrize("published", SLOW_IF_PUBLISHED, indirect=True)
def test_recalibration_mends_poor_forecasts_and_spares_good_ones(published, tmp_path):
    table = run("calibration.py", ["--rounds", "50"])
    rain, cubed, given = table["Brier before"] - table["Brier after"]
    assert rain > 0.03
    assert cubed > 0.015
    assert given > -0.005
    assert (table["error after"] < table["error before"] / 2).iloc[:2].all()
    assert (tmp_path / "calibration.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("published", SLOW_IF_PUBLISHED, indirect=True)
def test_boosting_stays_under_its_bound_and_level_with_adaboost(published):
    training, accuracy = run("boosting.py", [] if published else ["--rounds", "30"])
    assert (training["training error"] <= training["bound"]).all()
    assert training["bound"].iloc[-1] < training["bound"].iloc[0] / 3
    assert accuracy["BoostingClassifier"] >= accuracy["AdaBoostClassifier"] - 0.02


def test_learned_weights_beat_equal_ones(published):
    table = run("combining_forecasts.py")
    assert (table.loc["ada_hedge"] < table.loc["equal weights"]).iloc[0]
    assert table.loc["ada_hedge", "weighted average"] < 1.02 * table["one drawn"].iloc[:3].min()
    if published:
        errors = table["weighted average"].iloc[:4].round(1).tolist()
        assert errors == [1479.8, 1697.6, 2334.4, 1560.2]


def test_the_router_is_tapped_once_in_as_many_times_as_the_smallest_cut_has_links(published):
    solution, cut = run("zero_sum.py")
    assert cut > 1
    assert solution.lower <= 1 / cut <= solution.upper <= solution.lower + 1e-6
