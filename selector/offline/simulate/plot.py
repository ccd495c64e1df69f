"""Draws how each policy did over the course of a run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from selector.offline.figures import save_figure
from selector.offline.simulate.runs import Result

_PANELS = {
    "regret": "Regret so far",
    "reward": "Reward per impression",
    "best_share": "Traffic share of the best arm",
}


def draw(results: Sequence[Result], path: Path) -> None:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    for axes, (curve, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for result in results:
            ours = result.summary.name == "adpick"
            axes.plot(result.impressions, getattr(result, curve), lw=1 + ours, zorder=2 + ours)
        axes.set(title=title, xlabel="impressions")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [result.summary.name for result in results]
    figure.legend(axes.lines, names, loc="outside right upper", frameon=False)
    save_figure(figure, path)
