"""The classic games."""

from collections.abc import Sequence

import numpy as np

from polyhedge import ConfigError
from polyhedge_plugins.monitoring.game import MatrixGame
from polyhedge_plugins.monitoring.matrices import matrix_game


def dynamic_pricing(prices: int | Sequence[float] = 5, cost: float | None = None) -> MatrixGame:
    """A seller names a price, and sees only whether it was within the buyer's valuation.

    A sale loses the valuation less the price. With a count N, prices and valuations are N steps of
    1/N, and no sale loses `cost` steps, by default 2. With a list, valuations are 0 or one of the
    prices, and no sale loses `cost`, by default the valuation: regret is then lost revenue.
    """
    if isinstance(prices, int):
        asked = worth = np.arange(prices, dtype=np.float64)
        unit, cost = float(prices), 2 if cost is None else cost
    else:
        asked, worth, unit = np.array(prices), np.array([0, *prices]), 1.0
        if not len(asked) or (np.diff(worth) <= 0).any():
            raise ConfigError([("prices", "must be one or more prices above 0, in rising order")])
    sold = asked[:, None] <= worth
    loss = np.where(sold, worth - asked[:, None], worth if cost is None else cost) / unit
    return matrix_game(loss, np.where(sold, "sale", "no_sale"), asked.tolist(), worth.tolist())


def apple_tasting(cost: float = 1.0) -> MatrixGame:
    """Selling a rotten apple loses 1, and tasting a good one `cost`. Only tasting shows which."""
    signals = [["none", "none"], ["good", "rotten"]]
    return matrix_game([[0, 1], [cost, 0]], signals, ["sell", "taste"], ["good", "rotten"])


def label_efficient(labels: int = 2, cost: float = 1.0) -> MatrixGame:
    """A wrong guess loses 1 and shows nothing. Asking for the label loses `cost`."""
    loss = np.vstack([np.full(labels, cost), 1 - np.eye(labels)])
    signals = [range(labels), *[["none"] * labels] * labels]
    return matrix_game(loss, signals, ["ask", *(f"guess_{label}" for label in range(labels))])
