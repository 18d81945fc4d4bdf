import copy

import numpy as np
import pandas as pd
import pytest

from polyhedge import PolyhedgeError
from polyhedge_plugins.applications import CalibratedForecaster

LEVELS = np.arange(11) / 10
PARITY = {
    "even": lambda past, side, forecast: len(past) % 2 == 0,
    "odd": lambda past, side, forecast: len(past) % 2 == 1,
}


def contrary(seed, rounds):
    """Makes the event happen exactly when the mean forecast is below a half."""
    return lambda number, chances: chances @ LEVELS < 0.5


def jumping(seed, rounds):
    rng = np.random.default_rng(seed)
    rates = rng.permutation([0.15, 0.85, 0.35, 0.65, 0.45])
    return lambda number, chances: rng.random() < rates[number * 5 // rounds]


def transcript(forecaster, opponent, rounds):
    """The forecasts, their laws and the outcomes."""
    rows = []
    for number in range(rounds):
        forecast, chances = forecaster.predict(), forecaster.chances
        rows.append((forecast, chances, opponent(number, chances)))
        forecaster.update(rows[-1][2])
    return map(np.array, zip(*rows, strict=True))


def error_of(forecasts, outcomes):
    return pd.Series(outcomes - forecasts).groupby(forecasts).sum().abs().sum() / len(outcomes)


@pytest.mark.parametrize("opponent", [contrary, jumping])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 8))]
)
def test_the_defaults_are_calibrated_after_ten_thousand_rounds(opponent, seed):
    forecaster = CalibratedForecaster(seed=seed)
    forecasts, _, outcomes = transcript(forecaster, opponent(seed, 10_000), 10_000)
    assert set(forecasts) <= set(LEVELS)
    assert error_of(forecasts, outcomes) <= 0.07
    assert forecaster.calibration_error() == pytest.approx(error_of(forecasts, outcomes))
    assert forecaster.reliability().brier == pytest.approx(np.mean((forecasts - outcomes) ** 2))


@pytest.mark.parametrize("opponent", [contrary, jumping])
def test_the_guaranteed_tuning_keeps_its_sure_bounds(opponent):
    rounds = 1500
    forecaster = CalibratedForecaster(tuning="guaranteed", horizon=rounds)
    _, chances, outcomes = transcript(forecaster, opponent(0, rounds), rounds)
    losses = (outcomes[:, None] - LEVELS) ** 2
    regret = ((chances * losses).sum(axis=0)[:, None] - chances.T @ losses).max()
    assert regret <= np.sqrt(rounds * np.log(110) / 2)
    error = np.abs((chances * (outcomes[:, None] - LEVELS)).sum(axis=0)).sum() / rounds
    assert error <= np.sqrt(1 / 400 + 11 * regret / rounds)


@pytest.mark.parametrize("tuning", [{}, {"tuning": "guaranteed", "learning_rate": 2.0}])
def test_rules_expose_a_pattern_that_plain_calibration_misses(tuning):
    def alternating(number, chances):
        return number % 2

    plain, _, outcomes = transcript(CalibratedForecaster(**tuning), alternating, 600)
    assert error_of(plain[::2], outcomes[::2]) > 0.4
    forecaster = CalibratedForecaster(rules=PARITY, **tuning)
    checked, _, _ = transcript(forecaster, alternating, 600)
    for start, rule in enumerate(PARITY):
        error = error_of(checked[start::2], outcomes[start::2])
        assert forecaster.calibration_error(rule) == pytest.approx(error)
        assert error < 0.15


def test_a_rule_sees_side_information_and_the_candidate_forecast():
    forecaster = CalibratedForecaster(rules={"bold": lambda past, side, x: side and x > 0.5})
    expected = np.zeros(11)
    for side, outcome in np.random.default_rng(0).random((200, 2)) < 0.6:
        forecast = forecaster.predict(side=side)
        expected[round(10 * forecast)] += side and forecast > 0.5
        forecaster.update(outcome)
    assert expected.sum() > 20
    np.testing.assert_array_equal(forecaster.reliability("bold").counts, expected)


@pytest.mark.parametrize(("power", "least_gain"), [(1, -0.006), (4, 0.015)])
def test_recalibration_mends_overconfidence_and_spares_true_forecasts(power, least_gain):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.1, 0.9, 3000)
    bases = truth**power / (truth**power + (1 - truth) ** power)
    outcomes = rng.random(3000) < truth
    forecaster = CalibratedForecaster()
    for base, outcome in zip(bases, outcomes, strict=True):
        forecaster.predict(base)
        forecaster.update(outcome)
    assert np.mean((bases - outcomes) ** 2) - forecaster.reliability().brier > least_gain


def test_recalibration_starts_by_believing_the_base():
    forecaster = CalibratedForecaster()
    for base, rounded in [(0, 0), (0.27, 0.3), (np.float32(0.91), 0.9), (1, 1)]:
        assert forecaster.predict(base) == rounded
        forecaster.skip()
    assert forecaster.reliability().counts.sum() == 0


def test_the_seed_fixes_the_forecasts_and_a_copy_goes_on_alike():
    first, other = CalibratedForecaster(seed=1), CalibratedForecaster(seed=2)
    start = [next(transcript(each, contrary(0, 0), 50)).tolist() for each in (first, other)]
    assert start[0] != start[1]
    assert start[0] == next(transcript(CalibratedForecaster(seed=1), contrary(0, 0), 50)).tolist()
    twins = copy.deepcopy(first), first
    np.testing.assert_array_equal(*(next(transcript(each, contrary(0, 0), 50)) for each in twins))


def test_a_refused_outcome_leaves_the_forecast_open():
    forecaster = CalibratedForecaster()
    with pytest.raises(PolyhedgeError, match="call predict"):
        forecaster.update(1)
    forecast = forecaster.predict()
    for wrong in (0.5, 2, np.nan, None, "1", [1], [[1], [0, 1]], pd.NA):
        with pytest.raises(PolyhedgeError, match="must be 0 or 1"):
            forecaster.update(wrong)
    with pytest.raises(PolyhedgeError, match="awaits its outcome"):
        forecaster.predict(0.3)
    assert {forecaster.predict() for _ in range(20)} == {forecast}
    forecaster.update(1.0)
    assert forecaster.calibration_error() == pytest.approx(1 - forecast)


def test_the_diagram_shows_frequency_against_forecast():
    forecaster = CalibratedForecaster()
    forecasts, _, outcomes = transcript(forecaster, jumping(0, 100), 100)
    expected = pd.Series(outcomes).groupby(forecasts).mean().reset_index().to_numpy()
    (dots,) = forecaster.reliability_diagram().collections
    np.testing.assert_allclose(dots.get_offsets(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CalibratedForecaster(grid=0), "grid: must be at least 1"),
        (lambda: CalibratedForecaster(grid=10**6), "grid: must be at most 100"),
        (lambda: CalibratedForecaster(grid=2.5), "grid"),
        (lambda: CalibratedForecaster(tuning="fast"), "tuning"),
        (lambda: CalibratedForecaster(learning_rate=1), 'needs tuning="guaranteed"'),
        (lambda: CalibratedForecaster(rules=[len]), "rules must map names"),
        (lambda: CalibratedForecaster(rules={"always": len}), "built in"),
        (lambda: CalibratedForecaster().predict(70), "base: must be at most 1"),
        (lambda: CalibratedForecaster().predict(np.nan), "base"),
        (lambda: CalibratedForecaster(rules=PARITY).reliability("od"), "did you mean 'odd'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(PolyhedgeError, match=message):
        call()
