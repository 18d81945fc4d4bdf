"""How well a record of probability forecasts is calibrated."""

from typing import TYPE_CHECKING

import attrs
import numpy as np

from polyhedge import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@attrs.frozen(eq=False)
class Reliability:
    """For each value of the forecast, how often it was given and how often the event followed."""

    forecasts: Floats
    counts: Floats
    events: Floats

    @property
    def frequencies(self) -> Floats:
        """NaN for a forecast that was never given."""
        return self.events / np.where(self.counts > 0, self.counts, np.nan)

    @property
    def error(self) -> float:
        """Σ n_i |f_i − i/K| / n; zero before the first round."""
        return self._mean(np.abs(self.events - self.counts * self.forecasts))

    @property
    def brier(self) -> float:
        """The mean squared difference between forecast and outcome."""
        misses = self.counts - self.events
        return self._mean(self.events * (1 - self.forecasts) ** 2 + misses * self.forecasts**2)

    def draw(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """The reliability diagram. A dot's area grows with the share of the rounds behind it."""
        if ax is None:
            from matplotlib.figure import Figure

            ax = Figure(figsize=(4, 4), layout="constrained").add_subplot()
        given = self.counts > 0
        areas = 4 + 600 * self.counts[given] / max(1.0, self.counts.sum())
        ax.axline((0, 0), (1, 1), color="0.7", linewidth=1, zorder=0)
        ax.scatter(self.forecasts[given], self.frequencies[given], areas, alpha=0.8, label=label)
        ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), aspect="equal")
        ax.set(xlabel="Forecast", ylabel="Frequency of the event")
        return ax

    def _mean(self, totals: Floats) -> float:
        return float(totals.sum() / max(1.0, self.counts.sum()))
