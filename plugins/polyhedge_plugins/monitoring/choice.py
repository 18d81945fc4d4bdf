"""Which strategy suits a game."""

from typing import Any

from polyhedge import Feedback, Strategy


def choose_strategy(model: Feedback, independent: bool = False) -> tuple[Strategy[Any], str]:
    """The strategy for a `signal_matrix` model, and a sentence on why and what it guarantees.

    `independent` promises that outcomes are drawn independently from one law. Only then is cbp
    chosen: it loses far less on those, but an adversary can make it wrong in every round.
    """
    # These modules import this package.
    from polyhedge_plugins.feedback.signal_matrix import game_of
    from polyhedge_plugins.strategies.cbp import MOST_ACTIONS, Cbp
    from polyhedge_plugins.strategies.lugosi_mannor_stoltz import LugosiMannorStoltz
    from polyhedge_plugins.strategies.piccolboni_schindelhauer import PiccolboniSchindelhauer

    game = game_of(model)
    kind, reason = game.verdict
    cbp_fits = kind != "trivial" and len(game.actions) <= MOST_ACTIONS
    strategy: Strategy[Any]
    if kind == "hopeless":
        strategy = LugosiMannorStoltz()
        promise = "lugosi_mannor_stoltz approaches the best loss that the signals can secure"
    elif independent and cbp_fits:
        strategy = Cbp()
        order = "√n" if kind == "easy" else "n^(2/3)"
        promise = f"cbp has regret of order {order}, up to logarithms, on independent outcomes"
    else:
        strategy = PiccolboniSchindelhauer()
        regret = "no regret" if kind == "trivial" else "regret of order n^(2/3)"
        promise = f"piccolboni_schindelhauer has {regret} on any sequence of outcomes"
        if cbp_fits:
            promise += ", though cbp usually loses less if they are drawn independently"
    return strategy, f"The game is {kind}: {reason}; {promise}."
