"""C51: learn each action's return as probabilities on a fixed row of atoms."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.presets import (
    ATARI_PAPERS,
    DISTRIBUTIONAL_ADAM,
    VECTOR,
    Presets,
    with_image_and_goals,
)
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.commands import script
from twinrl.common.core.settings import setting
from twinrl.common.nets.heads import ValueLayers
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class C51Config(QConfig):
    num_atoms: int = setting(51, "atoms in a return distribution", at_least=2)
    v_min: float = setting(-10.0, "lowest return that the atoms cover")
    v_max: float = setting(10.0, "highest return that the atoms cover")

    def check(self) -> None:
        super().check()
        if self.v_min >= self.v_max:
            raise UsageError(f"--v-min ({self.v_min}) must be below --v-max ({self.v_max})")


PRESETS: Presets = {
    "atari": ATARI_PAPERS | DISTRIBUTIONAL_ADAM,
    "vector": VECTOR | {"v_min": -100, "v_max": 100},
    "soft": {
        "hidden": (64, 64),
        "v_min": -500,
        "v_max": 500,
        "optimizer": "adam",
        "lr": 1e-4,
        "clip_norm": 0,
        "clip_rewards": False,
        "gamma": 0.9,
        "batch_size": 128,
        "buffer_size": 10_000,
        "update_start": 0,
        "update_interval": 1,
        "target_update_interval": 1,
        "tau": 0.01,
        "epsilon_schedule": "multiplicative",
        "evaluate_epsilon": 0,
        "episodes": 500,
        "log_interval": 100,
    },
}


def project(returns: Tensor, probabilities: Tensor, atoms: Array) -> Tensor:
    """Share the probability of each return between the two atoms around it. All are (B, N)."""
    last = len(atoms) - 1
    # Clipped as a position, since rounding could push a clipped return past the last atom.
    position = ops.clip((returns - atoms[0]) * (last / (atoms[-1] - atoms[0])), 0, last)
    lower = ops.floor(ops.where(position < last, position, last - 1))
    raised = probabilities * (position - lower.to_float())
    stays, rises = (ops.scatter_add(x, lower, last) for x in (probabilities - raised, raised))
    nothing = ops.constant(np.zeros((returns.shape[0], 1)))
    return ops.concatenate([stays, nothing], 1) + ops.concatenate([nothing, rises], 1)


class C51(QAgent[C51Config]):
    """Categorical distributional Q-learning (Bellemare et al., 2017)."""

    name = "c51"
    config_type = C51Config
    presets = with_image_and_goals(PRESETS)

    @functools.cached_property
    def atoms(self) -> Array:
        return np.linspace(self.config.v_min, self.config.v_max, self.config.num_atoms)

    def build_policy(self) -> None:
        super().build_policy()
        self._probabilities = self.compile(lambda obs: ops.exp(self.q(obs, noise=False)))

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        return ops.log_softmax(net.head(net.torso(obs), len(self.atoms)))

    def values(self, outputs: Tensor) -> Tensor:
        return (ops.exp(outputs) * self.atoms[None, None]).sum(axis=2)

    def loss(self, batch: Batch) -> Loss:
        log_probabilities = ops.take(self.q(batch.obs), batch.action)
        next_outputs = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_outputs)
        returns = reward[:, None] + batch.discount[:, None] * self.atoms[None]
        target = ops.stop_gradient(project(returns, select(ops.exp(next_outputs)), self.atoms))
        cross_entropy = -(target * log_probabilities).sum(axis=1)
        log_values(ops.exp(log_probabilities), target, lambda p: p @ self.atoms)
        return Loss(cross_entropy, priority=cross_entropy)

    def return_distribution(self, obs: Any) -> tuple[Array, Array]:
        """Return the atoms, and each action's probabilities on them for `obs`: (actions, atoms)."""
        return self.atoms.copy(), self.call_on(self._probabilities, obs)

    def plot_return_distribution(self, obs: Any, path: str | os.PathLike[str]) -> None:
        """Draw each action's return distribution for one `obs`, to a PNG, SVG or PDF at `path`."""
        from twinrl.common.reports.plots import plot_distributions

        plot_distributions(*self.return_distribution(obs), Path(path))


if __name__ == "__main__":
    script.main(C51)
