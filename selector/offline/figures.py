"""Writing a plot to the file that a user named."""

from pathlib import Path

from matplotlib.figure import Figure

from selector.errors import AdpickError


def save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise AdpickError(f"cannot write the plot to {path}: {error}") from None
