"""The run folder: its config, metrics, weights and checkpoint."""

import functools
import itertools
import json
import logging
import platform
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from twinrl.backends.registry import BACKENDS
from twinrl.backends.state import State
from twinrl.common.core.clock import Clock
from twinrl.common.core.secrets import scrubbed
from twinrl.common.core.writing import write_atomically
from twinrl.common.runs import checkpoint
from twinrl.common.runs.files import FORMAT_VERSION, read_versioned_json, require_utf8
from twinrl.common.runs.metrics import METRICS, MetricsLog
from twinrl.common.runs.movable_folder import MovableFolder
from twinrl.common.runs.weights import BEST, LATEST, read_stamp
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

CONFIG, CHECKPOINT, STATISTICS = "config.json", "checkpoint", "statistics.json"
ERROR, _LOCK = "error.txt", ".lock"
#: Beside a sweep's run folders, the list of those that it is to have.
SWEEP = "sweep.json"
#: Beside a search's run folders, the record of its trials.
SEARCH = "search.json"
_WEIGHTS = ("model*.safetensors", BEST)
_OWN_FILES = (CONFIG, METRICS, STATISTICS, CHECKPOINT, *_WEIGHTS, "tensorboard", ERROR)
_PACKAGES = ("twinrl", *BACKENDS, "numpy", "gymnasium", "ale-py", "opencv-python-headless")


def read_config(run: Path) -> dict[str, Any]:
    require_utf8(run)
    if not (run / CONFIG).is_file():
        raise UsageError(f"{run} is not a run folder: it has no {CONFIG}")
    config = read_versioned_json(run / CONFIG, "algorithm", "settings")
    if not isinstance(config["algorithm"], str) or not isinstance(config["settings"], dict):
        raise UsageError(f"{run / CONFIG} is damaged: its algorithm or its settings are malformed")
    return config


def is_finished(run: Path) -> bool:
    with suppress(UsageError):
        return read_config(run).get("finished") is True
    return False


def wait_for_writer(run: Path, seconds: float = 60) -> None:
    """A process can outlive its cluster node, and hold the run's lock, for a moment."""
    if run.is_dir():
        with suppress(filelock.Timeout), filelock.FileLock(run / _LOCK, timeout=seconds):
            pass


class Bookmark(NamedTuple):
    """Where a writer left a run. Every checkpoint has a manifest of its own."""

    manifest: bytes
    step: int
    metric_lines: int


class RunFolder:
    """A run that this process alone may write. Nothing in it changes before `start`."""

    metrics: MetricsLog

    def __init__(self, path: Path) -> None:
        self.config: dict[str, Any] = {}
        #: Whether the checkpoint on disk is the state that training starts from.
        self.is_saved = False
        #: The environment's keywords, whose secrets an error must not repeat.
        self.env_kwargs: Any = None
        self._saved = {"step": 0, "metric_lines": 0}
        self._cleanup = ExitStack()
        try:
            # The system drops this lock when the process dies, however it dies.
            self._cleanup.enter_context(filelock.FileLock(path / _LOCK, blocking=False))
        except filelock.Timeout:
            raise UsageError(f"another process is writing the run {path}") from None
        self._place = MovableFolder(path, _LOCK)
        self._cleanup.callback(self._place.close)

    @classmethod
    def create(cls, path: Path, bookmark: Bookmark | None = None) -> "RunFolder":
        """Start a run, or go on with the one that is still as `bookmark` left it."""
        require_utf8(path)
        try:
            _require_no_run(path, bookmark)
            path.mkdir(parents=True, exist_ok=True)
            folder = cls(path)
        except OSError as error:
            raise UsageError(f"cannot write the log folder {path}: {error}") from error
        with ExitStack() as unless_ours:
            unless_ours.push(folder)
            # Again, in case another process came and went before the lock was taken.
            _require_no_run(path, bookmark)
            if bookmark and folder.has_checkpoint:
                folder.config = read_config(path)
                folder._saved = {"step": bookmark.step, "metric_lines": bookmark.metric_lines}
            unless_ours.pop_all()
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        config = read_config(path)
        folder = cls(path)
        folder.config = config
        return folder

    @property
    def path(self) -> Path:
        """Where it is now, which another run's folder may no longer be taken for."""
        return self._place.path()

    def write(self, write_in: Callable[[Path], object]) -> None:
        """Call it with the folder's path, and again if the folder moved under it."""
        path = self.path
        try:
            write_in(path)
        except OSError:
            if self.path == path:
                raise
        if self.path != path:
            self.write(write_in)

    def start(self, description: Mapping[str, Any]) -> None:
        """Write the config, and take the metrics back to the checkpoint."""
        lasting = ("loaded_from", "tracked_as", "earlier")
        kept = {key: self.config[key] for key in lasting if self.config.get(key)}
        contents = _joined_contents(self.config.get("contents", {}), description["contents"])
        self.config = {
            "format_version": FORMAT_VERSION,
            **description,
            "contents": contents,
            **kept,
        }
        self.update_config(versions=_versions(), finished=False)
        (self.path / ERROR).unlink(missing_ok=True)
        self._cleanup.push(self._note_error)
        self._set_newer_weights_aside()
        self.metrics = MetricsLog(self.path, self._saved["metric_lines"], self._saved["step"])
        self._cleanup.callback(self.metrics.close)
        if lost := self._saved["metric_lines"] - self.metrics.lines:
            log.warning(f"{self.path / METRICS} has lost {lost:,} of its lines")

    def _set_newer_weights_aside(self) -> None:
        """Training goes back to the checkpoint, and may never come as far again."""
        step = read_stamp(self.path / LATEST).step or 0
        if step > self._saved["step"] and not (self.path / numbered(step)).exists():
            write_atomically(self.path / numbered(step), (self.path / LATEST).read_bytes())
            log.info(f"the weights of step {step:,}, after the checkpoint, are {numbered(step)}")

    def note_change(self, earlier: Mapping[str, Any]) -> None:
        """Record what the run had up to its checkpoint, and from there on no longer has."""
        entry = {"until_step": self.checkpoint_step, **earlier}
        self.config["earlier"] = [*self.config.get("earlier", []), entry]
        self.is_saved = False

    def set_best_aside(self) -> None:
        """Its score cannot be compared with those to come."""
        step = read_stamp(self.path / BEST).step
        if step is not None:
            (self.path / BEST).replace(self.path / numbered(step))
            log.info(f"the best weights so far are now {numbered(step)}")

    def update_config(self, **changes: Any) -> None:
        self.config |= changes
        self.write_text(CONFIG, json.dumps(self.config, indent=2))

    def write_text(self, name: str, text: str) -> None:
        self.write(lambda path: write_atomically(path / name, text.encode(errors="replace")))

    def write_error(self, text: str) -> None:
        with suppress(OSError):
            self.write_text(ERROR, scrubbed(text, self.env_kwargs))

    def _note_error(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            whole = "".join(traceback.format_exception(error))
            self.write_error(f"{type(error).__name__}: {error}\n\n{whole}")

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT / checkpoint.MANIFEST).exists()

    @property
    def checkpoint_step(self) -> int:
        return self._saved["step"]

    def save_checkpoint(self, contents: State, clock: Clock) -> None:
        self.metrics.sync()
        position = {"step": clock.step, "metric_lines": self.metrics.lines}
        state = position | {"seconds": clock.seconds} | contents
        self.write(lambda path: checkpoint.save_checkpoint(path / CHECKPOINT, state))
        self._saved = position

    def load_checkpoint(self) -> State | None:
        """Return None for a run that was killed before its first step."""
        if not self.has_checkpoint:
            if (self.path / METRICS).exists() and (self.path / METRICS).stat().st_size:
                raise self.lacks_checkpoint()
            return None
        state = checkpoint.load_checkpoint(self.path / CHECKPOINT)
        self._saved = {name: state[name] for name in self._saved}
        self.is_saved = True
        return state

    def lacks_checkpoint(self) -> UsageError:
        return UsageError(
            f"{self.path / CHECKPOINT / checkpoint.MANIFEST} is missing, so there is nothing to "
            f"resume. A new run can still start from this one's weights, with --load {self.path}"
        )

    def weight_files(self) -> list[Path]:
        return [file for pattern in _WEIGHTS for file in self.path.glob(pattern)]

    def bookmark(self, step: int) -> Bookmark | None:
        with suppress(OSError):
            return Bookmark(_manifest(self.path), step, self.metrics.lines)
        return None

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._cleanup.__exit__(*exception)


def _joined_contents(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """What a run started from stays, though a resume does not read it again."""
    started = {key: earlier[key] for key in ("dataset", "weights") if key in earlier}
    callbacks = now.get("callbacks", {}) | earlier.get("callbacks", {})
    return {**now, **started, **({"callbacks": callbacks} if callbacks else {})}


def numbered(step: int) -> str:
    return f"model_{step}.safetensors"


def numbered_weights(run: Path) -> list[Path]:
    """Earliest first."""
    steps = (file.stem.removeprefix("model_") for file in run.glob("model_*.safetensors"))
    return [run / numbered(step) for step in sorted(int(x) for x in steps if x.isdecimal())]


def _manifest(run: Path) -> bytes:
    return (run / CHECKPOINT / checkpoint.MANIFEST).read_bytes()


def _require_no_run(path: Path, bookmark: Bookmark | None) -> None:
    with suppress(OSError):
        if bookmark and bookmark.manifest == _manifest(path):
            return
    found = [file.name for pattern in _OWN_FILES for file in path.glob(pattern)]
    if found:
        raise UsageError(
            f"{path} already holds a run ({found[0]}); choose another --logdir, or resume it"
        )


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


@functools.cache
def _versions() -> dict[str, str]:
    """Read once, since it is slow and the packages in use stay as they were imported."""
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
