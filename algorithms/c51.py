"""C51: learn each action's return as probabilities on a row of atoms."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.atoms import AtomsConfig, covering, widening_for
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.presets import (
    ATARI_PAPERS,
    DISTRIBUTIONAL_ADAM,
    VECTOR,
    Presets,
    with_image_and_goals,
)
from twinrl.common.agents.q_learning import QAgent
from twinrl.common.agents.resolution import EnvSpecMaker
from twinrl.common.commands import script
from twinrl.common.core.steps import Steps
from twinrl.common.envs.catalog import find_env_spec
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.memory.recent_returns import RecentReturns
from twinrl.common.nets.heads import ValueLayers


@dataclass(frozen=True, kw_only=True)
class C51Config(AtomsConfig):
    pass


PRESETS: Presets = {
    "atari": ATARI_PAPERS | DISTRIBUTIONAL_ADAM,
    "vector": VECTOR | {"v_min": -100, "v_max": 100, "widen_atoms": "both"},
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


def project(returns: Tensor, probabilities: Tensor, atoms: Tensor | Array) -> Tensor:
    """Share the probability of each return between the two atoms around it. All are (B, N)."""
    last = atoms.size - 1
    low, high = atoms[None, :1], atoms[None, last:]
    # Clipped as a position, since rounding could push a clipped return past the last atom.
    position = ops.clip((returns - low) * (last / (high - low)), 0, last)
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

    @classmethod
    def resolve(
        cls, settings: Mapping[str, Any], make_env_spec: EnvSpecMaker = find_env_spec
    ) -> tuple[C51Config, EnvironmentSpec]:
        config, env_spec = super().resolve(settings, make_env_spec)
        return replace(config, widen_atoms=widening_for(settings, config.widen_atoms)), env_spec

    @property
    def atoms(self) -> Array:
        if self._moving_atoms:
            return self._moving_atoms.state()["returns"]
        return np.linspace(self.config.v_min, self.config.v_max, self.config.num_atoms)

    def _atoms(self) -> Tensor | Array:
        return self._moving_atoms() if self._moving_atoms else self.atoms

    def build_policy(self) -> None:
        config, self._moving_atoms = self.config, None
        if config.widen_atoms not in ("off", "neither"):
            self._moving_atoms = self.make_network("atoms", config.atoms_network)
        if config.widen_atoms != "off":
            recent = RecentReturns(config.num_envs, config.gamma, config.clip_rewards)
            self._recent_returns = self.keep("recent returns", recent)
        super().build_policy()
        self._probabilities = self.compile(lambda obs: ops.exp(self.q(obs, noise=False)))

    def absorb(self, steps: Steps) -> None:
        super().absorb(steps)
        widening = self.config.widen_atoms
        if widening != "off" and (ended := self._recent_returns.add(steps)):
            wider = covering(self.atoms, np.concatenate(ended), self._recent_returns, widening)
            if self._moving_atoms and wider is not None:
                self._moving_atoms.load_state({"returns": wider})

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        return ops.log_softmax(net.head(net.torso(obs), self.config.num_atoms))

    def values(self, outputs: Tensor) -> Tensor:
        return (ops.exp(outputs) * self._atoms()[None, None]).sum(axis=2)

    def loss(self, batch: Batch) -> Loss:
        log_probabilities = ops.take(self.q(batch.obs), batch.action)
        next_outputs = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_outputs)
        returns = reward[:, None] + batch.discount[:, None] * self._atoms()[None]
        target = ops.stop_gradient(project(returns, select(ops.exp(next_outputs)), self._atoms()))
        cross_entropy = -(target * log_probabilities).sum(axis=1)
        log_values(ops.exp(log_probabilities), target, lambda p: p @ self.atoms)
        return Loss(cross_entropy, priority=cross_entropy)

    def return_distribution(self, obs: Any) -> tuple[Array, Array]:
        """Return the atoms, and each action's probabilities on them for `obs`: (actions, atoms)."""
        return self.atoms * self.reward_scale(), self.call_on(self._probabilities, obs)

    def plot_return_distribution(self, obs: Any, path: str | os.PathLike[str]) -> None:
        """Draw each action's return distribution for one `obs`, to a PNG, SVG or PDF at `path`."""
        from twinrl.common.reports.plots import plot_distributions

        plot_distributions(*self.return_distribution(obs), Path(path))


if __name__ == "__main__":
    script.main(C51)
