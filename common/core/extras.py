"""The dependencies that only some users need."""

import importlib.util

from twinrl.errors import UsageError

#: The extra of setup.cfg that installs each module.
EXTRAS = {
    "duckdb": "tables",
    "graphviz": "graph",
    "h5py": "hdf5",
    "imageio_ffmpeg": "video",
    "minari": "minari",
    "mlflow": "mlflow",
    "optuna": "search",
    "pandas": "tables",
    "ray": "ray",
    "wandb": "wandb",
}


def require_extra(module: str, who_needs: str) -> None:
    """Call it before any work is done that would be lost."""
    if importlib.util.find_spec(module) is None:
        raise UsageError(f'{who_needs} {module}: pip install "twinrl[{EXTRAS[module]}]"')
