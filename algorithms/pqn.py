"""PQN: Q(λ) on new rollouts. Layer norm keeps it stable without replay or a target network."""

from dataclasses import dataclass

import numpy as np

from twinrl.backends import Spec, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.on_policy import OnPolicyAgent, OnPolicyConfig
from twinrl.common.agents.presets import RECURRENT, Presets, with_image
from twinrl.common.agents.value import ValueAgent, ValueConfig
from twinrl.common.commands import script
from twinrl.common.core.settings import setting


@dataclass(frozen=True, kw_only=True)
class PQNConfig(ValueConfig, OnPolicyConfig):
    q_lambda: float = setting(
        0.65, "lambda of the return; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )


_BASE = {"layer_norm": True, "optimizer": "adam", "clip_mode": "global", "evaluate_epsilon": 0}
_IMAGE = {"hidden": (256,), "lr": 2.5e-4}
PRESETS: Presets = {
    "atari": {
        **_BASE,
        "num_envs": 128,
        "rollout_steps": 4096,
        "batch_size": 128,
        "epochs": 2,
        "clip_rewards": True,
        "final_epsilon": 0.001,
        "evaluate_epsilon": 0.001,
    },
    "vector": {
        **_BASE,
        "hidden": (64, 64),
        "num_envs": 16,
        "rollout_steps": 1024,
        "batch_size": 128,
        "epochs": 4,
        "q_lambda": 0.9,
        "normalize_obs": True,
        "normalize_rewards": True,
        "lr": 1e-3,
        "final_lr_scale": 0.02,
        "lr_duration": 500_000,
        "final_epsilon": 0.1,
        "schedule_duration": 100_000,
        "evaluate_interval": 50_000,
        "final_step": 500_000,
    },
}
PRESETS["recurrent"] = PRESETS["vector"] | RECURRENT


class PQN(OnPolicyAgent[PQNConfig], ValueAgent[PQNConfig]):
    """Parallelised Q-network (Gallici et al., 2025)."""

    name = "pqn"
    config_type = PQNConfig
    presets = with_image(PRESETS, _IMAGE)

    def build_learner(self) -> None:
        super().build_learner()
        inputs = self.batch_specs("obs", "action", target=Spec(()))
        self.update = self.make_update(self.loss, inputs, [self.q], self.noise)

    def loss(self, obs: Tensor, action: Tensor, target: Tensor) -> dict[str, Tensor]:
        chosen = ops.take(self.q(obs), action)
        log_values(chosen, target)
        return {"loss": 0.5 * ops.square(chosen - target).mean()}

    def training_columns(self) -> dict[str, Array]:
        target, _ = self.returns(self._best_value, self.config.q_lambda)
        stored = self.rollout.columns
        return {"obs": stored["obs"], "action": stored["action"], "target": target}

    def _best_value(self, obs: Array, mask: Array) -> Array:
        best: Array = np.where(mask, self.exploring_values(obs), -np.inf).max(axis=1)
        return best


if __name__ == "__main__":
    script.main(PQN)
