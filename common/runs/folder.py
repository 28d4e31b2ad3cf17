"""The run folder: its config, metrics, weights and TensorBoard events."""

import itertools
import json
import platform
import time
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from twinrl.backends.registry import BACKENDS
from twinrl.common.runs.files import FORMAT_VERSION, write_atomically
from twinrl.common.runs.tensorboard import EventFile
from twinrl.common.runs.weights import LATEST
from twinrl.errors import UsageError

_OWN_FILES = (
    "config.json",
    "metrics.jsonl",
    "statistics.json",
    "model*.safetensors",
    "checkpoint",
    "tensorboard",
)
_PACKAGES = ("twinrl", *BACKENDS, "numpy", "gymnasium", "ale-py", "opencv-python-headless")


class RunFolder:
    """A run that this process is writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._metrics = (path / "metrics.jsonl").open("a", encoding="utf-8", buffering=1)
        self._events = EventFile(path / "tensorboard")

    @classmethod
    def create(cls, path: Path, description: Mapping[str, Any]) -> "RunFolder":
        config = {"format_version": FORMAT_VERSION, **description, "versions": _versions()}
        try:
            for found in (file for pattern in _OWN_FILES for file in path.glob(pattern)):
                raise UsageError(
                    f"{path} already holds a run ({found.name}); choose another --logdir"
                )
            path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two processes that start together only one gets the folder.
            with (path / "config.json").open("x", encoding="utf-8") as file:
                json.dump(config, file, indent=2)
            return cls(path)
        except OSError as error:
            raise UsageError(f"cannot write the log folder {path}: {error}") from error

    def log(self, step: int, seconds: float, metrics: Mapping[str, Any]) -> None:
        self._metrics.write(json.dumps({"step": step, "time": round(seconds, 3), **metrics}) + "\n")
        self._events.log(step, metrics)

    def write_statistics(self, report: Mapping[str, Any]) -> None:
        write_atomically(self.path / "statistics.json", json.dumps(report).encode())

    def weights_path(self, step: int | None = None) -> Path:
        return self.path / (LATEST if step is None else f"model_{step}.safetensors")

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self._metrics.close()
        self._events.close()


def claim_default_folder(algorithm: str) -> Path:
    """Make `logs/<algorithm>_<timestamp>`, numbered if another run started in the same second."""
    stem = f"{algorithm}_{time.strftime('%Y%m%d-%H%M%S')}"
    for name in itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2))):
        path = Path("logs", name)
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"cannot write the log folder {path}: {error}") from error
    return path


def _versions() -> dict[str, str]:
    found = {
        d.name.lower().replace("_", "-"): d
        for n in _PACKAGES
        for d in metadata.distributions(name=n)
    }
    return {"python": platform.python_version()} | {name: d.version for name, d in found.items()}
