"""Pictures. They are drawn without pyplot, so they need no display and change no global state."""

from pathlib import Path

from matplotlib.figure import Figure

from twinrl.backends.tensor import Array
from twinrl.errors import UsageError


def plot_distributions(atoms: Array, probabilities: Array, path: Path) -> None:
    if probabilities.ndim != 2:
        raise UsageError("a return distribution is drawn for one observation, not for a batch")
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for action, row in enumerate(probabilities):
        label = f"action {action}: mean {row @ atoms:.3g}"
        axes.bar(atoms, row, atoms[1] - atoms[0], alpha=0.5, label=label)
    axes.set(xlabel="discounted return", ylabel="probability")
    axes.legend()
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"{path} must end in .png, .svg or .pdf")
    figure.savefig(path, dpi=120)
