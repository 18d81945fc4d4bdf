"""Bounds in expectation, against the adversaries, and every strategy on degenerate sets."""

import math

import numpy as np
import pytest

from polyhedge import UnsupportedError, decision_set
from polyhedge.game.loop import guarantee, play
from tests.support.driving import Driver
from tests.support.games import planned, played

ARMS = {"kind": "experts", "count": 3}
GAMES = {"kind": "parallel_games", "games": 2, "actions": 2}
CASES = [
    ("fpl", GAMES, "full"),
    ({"kind": "fpl", "anytime": True}, ARMS, "full"),
    ({"kind": "fpl", "noise": "laplace"}, GAMES, "full"),
    ({"kind": "fpl", "noise": "laplace", "anytime": True}, ARMS, "full"),
    ("random_walk_fpl", GAMES, "full"),
    ("ada_fpl", GAMES, "full"),
    ("fpl", ARMS, "semi_bandit"),
    ("hedge", GAMES, "semi_bandit"),
    ("exp3", ARMS, "bandit"),
    ({"kind": "exp3", "anytime": True}, ARMS, "bandit"),
    ("exp3_ix", ARMS, "bandit"),
    ("comband", GAMES, "bandit"),
    ({"kind": "exp2", "anytime": True}, GAMES, "bandit"),
    ("geometric_hedge", ARMS, "bandit"),
]
WIDE_GAP = {"kind": "bernoulli", "gap": 0.9}


def check(strategy, members, feedback, losses, horizon, runs):
    problem, plan = planned(
        strategy, set=members, feedback=feedback, losses=losses, horizon=horizon
    )
    record = play(problem, plan, runs=range(runs))
    bound = guarantee(problem, plan, record.rounds)
    assert (record.regret.mean(axis=0) <= bound.values).all()
    return bound.values[-1]


@pytest.mark.parametrize(("strategy", "members", "feedback"), CASES, ids=str)
def test_a_bound_that_uniform_play_breaks_is_kept(strategy, members, feedback):
    bound = check(strategy, members, feedback, WIDE_GAP, 1000, 4)
    assert bound < 1000 * 0.9 * (1 if members is GAMES else 2 / 3)


@pytest.mark.slow
@pytest.mark.parametrize("losses", ["coin_flips", "hidden_best", "leader_trap"])
@pytest.mark.parametrize(("strategy", "members", "feedback"), CASES, ids=str)
def test_bounds_hold_on_the_lower_bound_constructions(strategy, members, feedback, losses):
    check(strategy, members, feedback, losses, 3000, 32)


@pytest.mark.parametrize(
    "strategy", ["hedge", "fpl", {"kind": "fpl", "noise": "laplace"}, "ada_fpl"], ids=str
)
@pytest.mark.parametrize("losses", ["leader_trap", {"kind": "adaptive", "charge": "last_action"}])
def test_full_feedback_bounds_hold_where_the_leader_fails(strategy, losses):
    check(strategy, ARMS, "full", losses, 600, 16)


@pytest.mark.parametrize("strategy", ["exp3", "thompson"])
def test_nobody_beats_the_bandit_lower_bound(strategy):
    record = played(strategy, 64, set=ARMS, feedback="bandit", losses="hidden_best", horizon=300)
    assert record.pseudo_regret[:, -1].mean() >= math.sqrt(300 * 3) / 20


KINDS = [
    *("uniform", "greedy", "follow_the_leader", "hedge", "ada_hedge", "fixed_share", "fpl"),
    *("random_walk_fpl", "exp3", "exp3_ix", "comband", "geometric_hedge", "exp2", "comb_ucb"),
    *("escb", "thompson", "linear_thompson", "ada_fpl", "robust_thompson", "auto"),
    "robust_linear_thompson",
]
LONE = [
    decision_set("experts", count=1),
    decision_set("m_sets", items=3, choose=3),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("horizon", [1, None])
@pytest.mark.filterwarnings("error")
def test_a_set_of_one_member_is_played(kind, horizon):
    tried = 0
    for members in LONE:
        for feedback in ("full", "semi_bandit"):
            try:
                driver = Driver(kind, members, feedback, horizon)
            except UnsupportedError:
                continue
            tried += 1
            assert (
                driver.actions(np.full((3, members.dimension), 0.5)) == members.member_matrix
            ).all()
            bound = driver.bound(1)
            assert bound is None or 0 <= bound[0] < math.inf
    assert tried


@pytest.mark.parametrize(
    ("kind", "feedback"),
    [
        *((kind, "full") for kind in ("hedge", "ada_hedge", "fpl", "random_walk_fpl", "greedy")),
        *((kind, "semi_bandit") for kind in ("hedge", "fpl", "thompson", "comb_ucb", "escb")),
        *((kind, "bandit") for kind in ("comband", "linear_thompson")),
        *(("auto", feedback) for feedback in ("full", "semi_bandit", "bandit")),
        ("ada_fpl", "full"),
    ],
)
def test_negative_losses_draw_play_to_the_larger_member(kind, feedback):
    members = decision_set("members", members=[["a"], ["b", "c", "d"]])
    driver = Driver(kind, members, feedback, 400, (-1.0, 0.5), runs=4)
    actions = driver.actions([[-0.9, -0.8, -0.8, -0.8]] * 400)
    assert actions[-100:, :, 1].mean() > 0.75
