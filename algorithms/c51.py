"""C51: learn each action's return as probabilities on a row of atoms."""

import os
from dataclasses import dataclass
from typing import Any

from twinrl import kit
from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array


@dataclass(frozen=True, kw_only=True)
class C51Config(kit.AtomsConfig):
    pass


PRESETS: kit.Presets = {
    "atari": kit.presets.ATARI_PAPERS | kit.presets.DISTRIBUTIONAL_ADAM,
    "vector": kit.presets.VECTOR | {"v_min": -100, "v_max": 100, "widen_atoms": "both"},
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


class C51(kit.QAgent[C51Config]):
    """Categorical distributional Q-learning (Bellemare et al., 2017)."""

    name = "c51"
    config_type = C51Config
    presets = kit.presets.with_image_and_goals(PRESETS)

    def make_policy(self) -> kit.Policy:
        self.atoms = kit.Atoms(self.builder)
        return super().make_policy()

    def plan(self) -> kit.Plan:
        self._probabilities = self.compile(lambda obs: ops.exp(self.q(obs, noise=False)))
        return [*self.atoms.widening(), *super().plan()]

    def network(self, net: kit.ValueLayers, obs: Tensor) -> Tensor:
        return ops.log_softmax(net.head(net.torso(obs), self.config.num_atoms))

    def values(self, outputs: Tensor) -> Tensor:
        return (ops.exp(outputs) * self.atoms()[None, None]).sum(axis=2)

    def loss(self, batch: kit.Batch) -> kit.Loss:
        log_probabilities = ops.take(self.q(batch.obs), batch.action)
        next_outputs = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_outputs)
        returns = reward[:, None] + batch.discount[:, None] * self.atoms()[None]
        later = select(ops.exp(next_outputs))
        target = ops.stop_gradient(kit.onto_atoms(returns, later, self.atoms()))
        cross_entropy = -(target * log_probabilities).sum(axis=1)
        kit.log_values(ops.exp(log_probabilities), target, lambda p: p @ self.atoms.array)
        return kit.Loss(cross_entropy, priority=cross_entropy)

    def return_distribution(self, obs: Any) -> tuple[Array, Array]:
        """Return the atoms, and each action's probabilities on them for `obs`: (actions, atoms)."""
        if self.env_spec.game:
            raise kit.UsageError("return_distribution is for one player; in a game, use q_values")
        batch, is_single = self.env_spec.observations.encode_batch(obs)
        probabilities = self._probabilities(obs=batch)
        atoms = self.atoms.array * self.weights.reward_scale()
        return atoms, probabilities[0] if is_single else probabilities

    def plot_return_distribution(self, obs: Any, path: str | os.PathLike[str]) -> None:
        """Draw each action's return distribution for one `obs`, to a PNG, SVG or PDF at `path`."""
        kit.plot_distributions(*self.return_distribution(obs), path)


if __name__ == "__main__":
    kit.main(C51)
