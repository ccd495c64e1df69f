"""Draws the posteriors of a comparison."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from selector.offline.compare.totals import Comparison
from selector.offline.figures import save_figure
from selector.offline.printable import printable

PLOTTED_ARMS = 10


def plot_posteriors(comparison: Comparison, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    shown = sorted(comparison.arms, key=lambda arm: -arm.pbest)[:PLOTTED_ARMS]
    for arm in shown:
        assert arm.posterior and arm.posterior.alpha and arm.posterior.beta
        curve = stats.beta(arm.posterior.alpha, arm.posterior.beta)
        rates = np.linspace(curve.ppf(1e-4), curve.isf(1e-4), 400)
        (line,) = axes.plot(rates, curve.pdf(rates))
        axes.fill_between(rates, curve.pdf(rates), color=line.get_color(), alpha=0.15, linewidth=0)
    labels = [f"{printable(arm.name)[:40]}: {arm.pbest:.1%}" for arm in shown]
    legend = figure.legend(
        axes.lines, labels, title="chance of being best", loc="outside right upper", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A name may hold dollar signs.
    left_out = len(comparison.arms) > len(shown)
    title = (
        f"The {len(shown)} likeliest to be best" if left_out else "Where each arm's rate may lie"
    )
    axes.set(title=title, xlabel="click-through rate", yticks=[], ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["left", "top", "right"]].set_visible(False)
    save_figure(figure, path)
