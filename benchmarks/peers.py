"""The game loop, per round and run, beside other bandit libraries."""

import numpy as np

from benchmarks.problems import RUNS, coins, experts, flips, means_of, real_loop
from benchmarks.timing import Ratio, side_by_side, with_peer

GAMES, ACTIONS = 5, 10


def river_exp3(losses, arms):
    """One run of river's Exp3 against lists of losses. Returns its total loss."""
    from river import bandit

    policy, names, paid = bandit.Exp3(gamma=0.1, seed=0), list(range(arms)), 0.0
    for row in losses:
        arm = policy.pull(names)
        policy.update(arm, 1 - row[arm])
        paid += row[arm]
    return paid


def against_river(arms, rounds=2000):
    problem = coins(experts(arms), "bandit", rounds)
    rows = [row.tolist() for row in flips(problem, 200_000 // arms)]
    ours, theirs = side_by_side(real_loop(problem, "exp3"), lambda: river_exp3(rows, arms))
    yield Ratio(f"`exp3`, {arms:,} arms", "river", ours / (rounds * RUNS), theirs / len(rows), 10)


def slates(problem, rounds, seed=0):
    """One run of Vowpal Wabbit's slates on its defaults. Returns its pseudo-regret."""
    from vowpalwabbit import Workspace

    learner, means = Workspace(f"--slates --quiet --random_seed {seed}"), means_of(problem)
    actions = [
        f"slates action {game} |Action g{game}a{action}"
        for game in range(GAMES)
        for action in range(ACTIONS)
    ]
    asking = ["slates shared |User u", *actions]
    asking += [f"slates slot |Slot s{game}" for game in range(GAMES)]
    expected = -rounds * means.reshape(GAMES, ACTIONS).min(axis=1).sum()
    for row in flips(problem, rounds, seed):
        chosen = [slot[0] for slot in learner.predict(asking)]  # the one drawn comes first
        played = [game * ACTIONS + action for game, (action, _) in enumerate(chosen)]
        slots = [f"slates slot {a}:{p} |Slot s{game}" for game, (a, p) in enumerate(chosen)]
        learner.learn([f"slates shared {row[played].mean()} |User u", *actions, *slots])
        expected += means[played].sum()
    learner.finish()
    return expected


def _mean(values):
    return f"{np.mean(values):,.0f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):,.0f}"


def against_slates(timed=1000, rounds=5000, seeds=3):
    games = {"kind": "parallel_games", "games": GAMES, "actions": ACTIONS}
    problem = coins(games, "bandit", timed, gap=0.5)
    ours, theirs = side_by_side(
        real_loop(problem, "comband"), lambda: slates(problem, timed // 2), repeats=3
    )
    problem = coins(games, "bandit", rounds, gap=0.5)
    regrets = {
        f"`{kind}`": real_loop(problem, kind, 8)().pseudo_regret[:, -1]
        for kind in ("comband", "auto", "uniform")
    }
    regrets["slates"] = [slates(problem, rounds, seed) for seed in range(seeds)]
    note = ", ".join(f"{name} {_mean(values)}" for name, values in regrets.items())
    yield Ratio(
        f"`comband`, {GAMES} games of {ACTIONS} actions",
        "Vowpal Wabbit slates",
        ours / (timed * RUNS),
        theirs / (timed // 2),
        20,
        f"pseudo-regret after {rounds:,} rounds, with its standard error: {note}",
    )


def measure():
    yield from with_peer("river", lambda: (*against_river(100), *against_river(1000)))
    yield from with_peer("vowpalwabbit", against_slates)
