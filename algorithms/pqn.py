"""PQN: Q(λ) on new rollouts. Layer norm keeps it stable without replay or a target network."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Tensor, ops
from twinrl.backends.tensor import Array


@dataclass(frozen=True, kw_only=True)
class PQNConfig(kit.ValueConfig, kit.OnPolicyConfig):
    q_lambda: float = kit.setting(
        0.65, "lambda of the return; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )


_BASE = {"layer_norm": True, "optimizer": "adam", "clip_mode": "global", "evaluate_epsilon": 0}
_IMAGE = {"hidden": (256,), "lr": 2.5e-4}
PRESETS: kit.Presets = {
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
PRESETS["recurrent"] = PRESETS["vector"] | kit.presets.RECURRENT


class PQN(kit.Agent[PQNConfig]):
    """Parallelised Q-network (Gallici et al., 2025)."""

    name = "pqn"
    config_type = PQNConfig
    presets = kit.presets.with_image(PRESETS, _IMAGE)
    learner: kit.RolloutLearner

    def make_policy(self) -> kit.Policy:
        self.q = self.builder.make_q_network()
        self._greedy = kit.Greedy(self.builder, lambda obs: self.q(obs, noise=False), self.q)
        return self._greedy

    def plan(self) -> kit.Plan:
        return [kit.Train("update", self.loss, [self.q])]

    def make_learner(self) -> kit.RolloutLearner:
        parts = self.builder, self.plan(), self.preparers(), self.policy.extras
        return kit.RolloutLearner(*parts, self.targets, ["target"])

    def loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        chosen = ops.take(self.q(batch.obs), batch.action)
        kit.log_values(chosen, batch.target)
        return {"loss": 0.5 * ops.square(chosen - batch.target).mean()}

    def targets(self, rollout: dict[str, Array]) -> dict[str, Array]:
        def value(obs: Array, mask: Array) -> Array:
            return kit.best_values(self._greedy.exploring_values(obs), mask)

        return {"target": self.learner.returns(rollout, value, self.config.q_lambda)[0]}


if __name__ == "__main__":
    kit.main(PQN)
