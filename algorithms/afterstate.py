"""Afterstate learning: value the position that a move leaves, before chance changes it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from twinrl import kit
from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.tensor import Array

#: The environment's method takes single boards, and gives rewards in its own units.
REFUSED = ("frame_stack", "recurrent", "clip_rewards", "normalize_rewards")
#: Tables read the cells as they are.
NOT_WITH_TABLES = ("network", "normalize_obs")


@dataclass(frozen=True, kw_only=True)
class AfterstateConfig(kit.EpsilonConfig, kit.OnPolicyConfig, kit.NetworkConfig):
    env: str = kit.setting("twinrl/2048-v0", kit.ENV_HELP)
    td_lambda: float = kit.setting(
        0.5, "lambda of the return; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )
    n_tuples: bool = kit.setting(
        False, "value boards by n-tuple tables, in place of hidden layers", on_load="match"
    )
    symmetries: bool = kit.setting(
        False,
        "share n-tuple tables among turned and mirrored boards",
        on_load="match",
        needs="n_tuples",
    )

    @property
    def own_network(self) -> str | None:
        return "--n-tuples" if self.n_tuples else super().own_network

    def check(self) -> None:
        super().check()
        for name in NOT_WITH_TABLES:
            if self.n_tuples and getattr(self, name):
                raise kit.UsageError(
                    f"--{name.replace('_', '-')} cannot be used with --n-tuples; add --no-n-tuples"
                )


_BASE = {"optimizer": "adam", "clip_norm": 0, "evaluate_epsilon": 0, "final_lr_scale": 0.05}
PRESETS: kit.Presets = {
    "2048": {
        **_BASE,
        "n_tuples": True,
        "symmetries": True,
        "vectorize": True,
        "num_envs": 256,
        "gamma": 1,
        # Adam moves an entry by about this many points.
        "lr": 4,
        # The new tiles explore enough.
        "epsilon": 0,
        "lr_duration": 10_000_000,
        "final_step": 10_000_000,
        "log_interval": 100_000,
        "evaluate_interval": 5_000_000,
        "evaluate_episodes": 100,
        "checkpoint_interval": 5_000_000,
        "save_interval": 0,
    },
    "vector": {
        **_BASE,
        "hidden": (128, 128),
        "num_envs": 16,
        "rollout_steps": 512,
        "batch_size": 128,
        "epochs": 2,
        "lr": 1e-3,
        "final_epsilon": 0.02,
        "schedule_duration": 50_000,
        "lr_duration": 500_000,
        "final_step": 500_000,
        "evaluate_interval": 50_000,
    },
}


class AfterstatePolicy(kit.Greedy):
    def __init__(self, builder: kit.Builder, value: Network) -> None:
        super().__init__(builder, value)
        self._env_spec, self._value = builder.env_spec, value

    def values(self, obs: Array) -> Array:
        boards, rewards = kit.afterstates_of(self._env_spec, obs)
        later = super().values(boards.reshape(-1, *obs.shape[1:]))
        values: Array = rewards + later.reshape(rewards.shape)
        return values

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        """The rules stay with the environment, so an export is given afterstates."""
        return {"value": self._value(obs)}


class Afterstate(kit.Agent[AfterstateConfig]):
    """TD(λ) on afterstates, for board games (Szubert and Jaśkowski, 2014).

    An action's value is its reward, which the environment foretells, plus its afterstate's value.
    """

    name = "afterstate"
    plays_games = False
    config_type = AfterstateConfig
    presets = kit.presets.with_image(PRESETS, {"hidden": (256,), "lr": 2.5e-4})
    unused_settings = (*REFUSED, "preprocess", "vector_atari", "recurrent_size", "sequence_length")
    learner: kit.RolloutLearner

    def make_policy(self) -> kit.Policy:
        if not isinstance(self.env_spec.spaces.observation, spaces.Box):
            raise kit.UsageError(
                f"afterstate needs boards in a Box, which {self.env_spec.id} does not give"
            )
        forward = self._tables() if self.config.n_tuples else self._network
        self.value = self.make_network("value", forward, self.env_spec.observations.spec)
        return AfterstatePolicy(self.builder, self.value)

    def _tables(self) -> kit.NTuples:
        known = self.env_spec.traits.symmetries if self.config.symmetries else []
        if self.config.symmetries and not known:
            raise kit.UsageError(f"{self.env_spec.id} has no symmetries; add --no-symmetries")
        return kit.NTuples(self.env_spec.observations, [cells for cells, _ in known])

    def _network(self, layers: Layers, boards: Tensor) -> Tensor:
        hidden = self.hidden_layers(layers)
        features = hidden.features(self.inputs(boards), self.config.hidden)
        return hidden.linear("output", features, 1).reshape(-1)

    def plan(self) -> kit.Plan:
        return [kit.Train("update", self.loss, [self.value])]

    def make_learner(self) -> kit.RolloutLearner:
        parts = self.builder, self.plan(), self.preparers(), self.policy.extras
        return kit.RolloutLearner(*parts, self.targets, ["target"])

    def prepare(self) -> None:
        kit.afterstates_of(self.env_spec, self.env_spec.example[None])
        super().prepare()

    def loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        """Here `obs` holds afterstates."""
        kit.log_values(self.value(batch.obs), batch.target)
        return {"loss": 0.5 * ops.square(self.value(batch.obs) - batch.target).mean()}

    def targets(self, rollout: dict[str, Array]) -> dict[str, Array]:
        returns, _ = self.learner.returns(rollout, self.values_of, self.config.td_lambda)
        boards, rewards = kit.afterstates_of(self.env_spec, rollout["obs"])
        taken = np.arange(len(returns)), rollout["action"]
        return {"obs": boards[taken], "target": returns - rewards[taken]}


if __name__ == "__main__":
    kit.main(Afterstate)
