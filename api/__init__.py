"""Deep reinforcement learning, written once and compiled for nnabla or PyTorch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from twinrl.backends.imported.network import ImportedNetwork
    from twinrl.common.agents.agent import Agent
    from twinrl.common.training.callbacks import UsersCallback

__all__ = ["from_torch", "load", "read_runs", "resume"]
__version__ = "0.1.0"

gymnasium.register(
    "twinrl/2048-v0",
    "twinrl.common.envs.game2048:Game2048",
    vector_entry_point="twinrl.common.envs.game2048_vector:Vector2048",
)


def from_torch(module: Any) -> "ImportedNetwork":
    """Turn a PyTorch module into a `network=`: for either backend, if it can be converted.

    Args:
        module: A `torch.nn.Module` from observations to (batch, features). Its weights are copied,
            so training never changes it.
    """
    from twinrl.backends.registry import import_torch_module

    return import_torch_module(module)


def load(
    run: str | os.PathLike[str], *, best: bool = False, trust: bool = False, **settings: Any
) -> "Agent[Any]":
    """Return a run's agent, on the CPU, with an empty replay buffer.

    Args:
        run: The run folder, a file of weights in it, or a file that `agent.save` wrote.
        best: Whether to take the weights of the best evaluation, and not the latest.
        trust: Whether to allow code that lies inside the run folder.
        settings: Settings to change, such as `backend="torch"` or `env=my_env`.
    """
    from twinrl import runs

    return runs.load(run, best=best, trust=trust, **settings)


def read_runs(*paths: str | os.PathLike[str]) -> Any:
    """Return a pandas DataFrame with a row for each record of each run's metrics.

    Its columns are `run`, `algorithm`, `env`, `seed`, `step` and the metrics, which are NaN where a
    record lacks them. It needs the extra `tables`.

    Args:
        paths: Run folders, or folders with runs at any depth. A search's trials are left out.
    """
    from twinrl.common.reports.frame import read_frame

    return read_frame([Path(path).expanduser() for path in paths])


def resume(
    run: str | os.PathLike[str],
    *,
    quiet: bool = False,
    callbacks: "Sequence[UsersCallback]" = (),
    trust: bool = False,
    without_callbacks: bool = False,
    **changes: Any,
) -> "Agent[Any]":
    """Continue a run from its checkpoint, as `twinrl resume` does, and return its agent.

    Args:
        run: The run folder.
        quiet: Whether to print only warnings.
        callbacks: The run's callbacks. They are not stored, so give them again.
        trust: Whether to allow code that lies inside the run folder.
        without_callbacks: Whether to go on even if some of the run's callbacks are not given.
        changes: Settings to change, such as `final_step` or `backend`. They are those that
            `twinrl resume --help` lists, and `network`.
    """
    from twinrl import runs

    return runs.resume(
        run, quiet, callbacks=callbacks, trust=trust, without_callbacks=without_callbacks, **changes
    )
