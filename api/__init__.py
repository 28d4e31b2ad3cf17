"""Deep reinforcement learning, written once and compiled for nnabla or PyTorch."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from twinrl.backends.traced import TracedNetwork
    from twinrl.common.agents.agent import Agent
    from twinrl.common.agents.callbacks import UsersCallback

__all__ = ["from_torch", "load", "resume"]
__version__ = "0.1.0"

gymnasium.register(
    "twinrl/2048-v0",
    "twinrl.common.envs.game2048:Game2048",
    vector_entry_point="twinrl.common.envs.game2048_vector:Vector2048",
)


def from_torch(module: Any) -> "TracedNetwork":
    """Turn a `torch.nn.Module` into a `network=` for either backend, with a copy of its weights."""
    from twinrl.backends.registry import trace_torch_module

    return trace_torch_module(module)


def load(
    run: str | os.PathLike[str], *, best: bool = False, trust: bool = False, **settings: Any
) -> "Agent[Any]":
    """Return a run's agent, on the CPU, with its latest weights or its `best`.

    Keywords change its settings. `trust` allows code that lies inside the run folder.
    """
    from twinrl import runs

    return runs.load(run, best=best, trust=trust, **settings)


def resume(
    run: str | os.PathLike[str],
    *,
    quiet: bool = False,
    callbacks: "Sequence[UsersCallback]" = (),
    trust: bool = False,
    **changes: Any,
) -> "Agent[Any]":
    """Go on with a run from its checkpoint, as `twinrl resume` does, and return its agent."""
    from twinrl import runs

    return runs.resume(run, quiet, callbacks=callbacks, trust=trust, **changes)
