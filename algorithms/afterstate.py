"""Afterstate learning: value the position that a move leaves, before chance changes it."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from twinrl.backends import Layers, Spec, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.greedy import GreedyAgent, GreedyConfig
from twinrl.common.agents.on_policy import OnPolicyAgent, OnPolicyConfig
from twinrl.common.agents.presets import Presets, with_image
from twinrl.common.commands import script
from twinrl.common.core.config import ENV_HELP
from twinrl.common.core.settings import flag, setting
from twinrl.common.envs.afterstates import afterstates_of
from twinrl.common.envs.atari_factory import SETTINGS as OF_ATARI
from twinrl.common.nets.n_tuples import NTuples
from twinrl.common.nets.torsos import HiddenLayers, NetworkConfig
from twinrl.errors import UsageError

#: The environment's method takes single boards, and gives rewards in its own units.
REFUSED = ("frame_stack", "recurrent", "clip_rewards", "normalize_rewards")
#: Tables read the cells as they are.
NOT_WITH_TABLES = ("network", "normalize_obs")


@dataclass(frozen=True, kw_only=True)
class AfterstateConfig(GreedyConfig, OnPolicyConfig, NetworkConfig):
    env: str = setting("twinrl/2048-v0", ENV_HELP)
    td_lambda: float = setting(
        0.5, "lambda of the return; 0 is one-step TD, 1 Monte Carlo", at_least=0, at_most=1
    )
    n_tuples: bool = setting(
        False, "value boards by n-tuple tables, in place of hidden layers", on_load="match"
    )
    symmetries: bool = setting(
        False, "share n-tuple tables among turned and mirrored boards", on_load="match"
    )

    def check(self) -> None:
        super().check()
        for name in REFUSED:
            if getattr(self, name) != getattr(OnPolicyConfig, name):
                raise UsageError(f"afterstate cannot use {flag(name)}")
        for name in NOT_WITH_TABLES:
            if self.n_tuples and getattr(self, name):
                raise UsageError(f"{flag(name)} cannot be used with --n-tuples; add --no-n-tuples")


_BASE = {"optimizer": "adam", "clip_norm": 0, "evaluate_epsilon": 0, "final_lr_scale": 0.05}
PRESETS: Presets = {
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


class Afterstate(OnPolicyAgent[AfterstateConfig], GreedyAgent[AfterstateConfig]):
    """TD(λ) on afterstates, for board games (Szubert and Jaśkowski, 2014).

    An action's value is its reward, which the environment foretells, plus its afterstate's value.
    """

    name = "afterstate"
    config_type = AfterstateConfig
    presets = with_image(PRESETS, {"hidden": (256,), "lr": 2.5e-4})
    unused_settings = (*REFUSED, *OF_ATARI, "recurrent_size", "sequence_length")

    def build_policy(self) -> None:
        if not isinstance(self.env_spec.spaces.observation, spaces.Box):
            raise UsageError(
                f"afterstate needs boards in a Box, which {self.env_spec.id} does not give"
            )
        forward = self._tables() if self.config.n_tuples else self._network
        self.value = self.make_network("value", forward, self.env_spec.observations.spec)
        self.build_exploration()
        self._values = self.compile(self.value)

    def _tables(self) -> NTuples:
        known = self.env_spec.traits.symmetries if self.config.symmetries else []
        if self.config.symmetries and not known:
            raise UsageError(f"{self.env_spec.id} has no symmetries; add --no-symmetries")
        return NTuples(self.env_spec.observations, [cells for cells, _ in known])

    def _network(self, layers: Layers, boards: Tensor) -> Tensor:
        body = self.body(self.config.network)
        hidden = HiddenLayers(layers, self.config, self.env_spec.observations, body)
        features = hidden.features(self.inputs(boards), self.config.hidden)
        return hidden.linear("output", features, 1).reshape(-1)

    def build_learner(self) -> None:
        super().build_learner()
        inputs = self.batch_specs("obs", target=Spec(()))
        self.update = self.make_update(self.loss, inputs, [self.value], self.generator("noise"))

    def prepare(self) -> None:
        afterstates_of(self.env_spec, self.env_spec.example[None])
        super().prepare()

    def exploiting_values(self, obs: Array) -> Array:
        boards, rewards = afterstates_of(self.env_spec, obs)
        later = self._values(obs=boards.reshape(-1, *obs.shape[1:]))
        values: Array = rewards + later.reshape(rewards.shape)
        return values

    def loss(self, obs: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Here `obs` holds afterstates."""
        log_values(self.value(obs), target)
        return {"loss": 0.5 * ops.square(self.value(obs) - target).mean()}

    def training_columns(self) -> dict[str, Array]:
        returns, _ = self.returns(self.values_of, self.config.td_lambda)
        stored = self.rollout.columns
        boards, rewards = afterstates_of(self.env_spec, stored["obs"])
        taken = np.arange(len(returns)), stored["action"]
        return {"obs": boards[taken], "target": returns - rewards[taken]}

    def exported(self, obs: Tensor) -> dict[str, Tensor]:
        """The rules stay with the environment, so an export is given afterstates."""
        return {"value": self.value(obs)}


if __name__ == "__main__":
    script.main(Afterstate)
