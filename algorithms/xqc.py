"""XQC: SAC whose critics are easy to optimise, through batch norm, unit weights and atoms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinrl import kit
from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import orthogonal
from twinrl.backends.tensor import Array, Shape

#: The atoms reach this far on each side of 0, in units of the scaled rewards.
V_MAX = 5.0
LOG_STD_RANGE = (-10, 2)
#: How the names of the layers that keep unit weights begin.
UNIT = "unit_"


@dataclass(frozen=True, kw_only=True)
class XQCConfig(kit.SoftActorConfig):
    num_atoms: int = kit.setting(101, "atoms in a return distribution", at_least=2, on_load="match")
    policy_delay: int = kit.setting(3, "critic updates for each actor update", at_least=1)

    def check(self) -> None:
        super().check()
        if self.batch_size < 2:
            raise kit.UsageError("xqc normalises over a batch, so --batch-size must be at least 2")

    def target_entropy_for(self, dimensions: int) -> float:
        return -dimensions / 2 if self.target_entropy is None else self.target_entropy


_PARTS = {"normalize_obs": True, "temperature": 0.01}
PRESETS: kit.Presets = {name: x | _PARTS for name, x in kit.ContinuousAgent.presets.items()}
PRESETS["mujoco"] |= {
    "hidden": (256,) * 4,
    "critic_hidden": (512,) * 4,
    "gamma": 0.995,
    "gradient_steps": 2,
    "final_lr_scale": 0.1,
    "lr_duration": 1_000_000,
    "evaluate_interval": 10_000,
}
PRESETS["fast"] = PRESETS["mujoco"] | {"hidden": (128,) * 4, "critic_hidden": (256,) * 4}


def unit_columns(weight: Array) -> Array:
    """Scale each unit's incoming weights to length 1."""
    scaled: Array = weight / np.sqrt(np.square(weight).sum(axis=0))
    return scaled


def first_weights(rng: np.random.Generator, shape: Shape) -> Array:
    return unit_columns(orthogonal(math.sqrt(2))(rng, shape))


def restore_unit_weights(networks: Sequence[Network]) -> None:
    """Under a batch norm, weights that grew would only lower the effective learning rate."""
    for network in networks:
        state = network.state()
        for name, values in state.items():
            if name.startswith(UNIT) and name.endswith("/weight"):
                state[name] = unit_columns(values)
        network.load_state(state)


class XQC(kit.SoftActorAgent[XQCConfig]):
    """Soft actor-critic with well-conditioned categorical critics (Palenicek et al., 2025)."""

    name = "xqc"
    config_type = XQCConfig
    presets = PRESETS
    unused_settings = (*kit.SoftActorAgent.unused_settings, "clip_rewards")

    @property
    def atoms(self) -> Array:
        return np.linspace(-V_MAX, V_MAX, self.config.num_atoms)

    def actor_network(self, layers: Layers, obs: Tensor) -> Tensor:
        size, features = self.env_spec.num_actions, self.observation_features(layers, obs)
        outputs = self._normalized_mlp(layers, features, self.config.hidden, 2 * size)
        log_std = ops.clip(outputs[:, size:], *LOG_STD_RANGE)
        return ops.concatenate([outputs[:, :size], log_std], axis=1)

    def critic_network(self, layers: Layers, obs: Tensor, action: Tensor) -> Tensor:
        """The log-probabilities of the atoms."""
        inputs = ops.concatenate([self.observation_features(layers, obs), action], axis=1)
        widths, atoms = self.config.critic_widths, self.config.num_atoms
        return ops.log_softmax(self._normalized_mlp(layers, inputs, widths, atoms))

    def _normalized_mlp(
        self, layers: Layers, x: Tensor, widths: Sequence[int], outputs: int
    ) -> Tensor:
        for number, width in enumerate(widths, 1):
            name = f"{UNIT}fc{number}"
            weight = layers.parameter(f"{name}/weight", (x.shape[1], width), first_weights)
            x = layers.batch_norm(f"{name}_batch_norm", x @ weight, momentum=0.01, eps=1e-3)
            x = self.hidden_layers(layers).activate(name, x)
        return layers.dense(f"{UNIT}output", x, outputs, first_weights)

    def _mean(self, log_probabilities: Tensor) -> Tensor:
        return (ops.exp(log_probabilities) * self.atoms[None]).sum(axis=1)

    def critic_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return ops.minimum(*(self._mean(critic(obs, action)) for critic in self.critics))

    def critic_loss(self, batch: kit.Batch) -> kit.Loss:
        next_action, log_prob = self.sample(batch.next_obs)
        # The two kinds of action differ in distribution, so the norms must see them together.
        obs = ops.concatenate([batch.obs.to_float(), batch.next_obs.to_float()], axis=0)
        action, rows = ops.concatenate([batch.action, next_action], axis=0), batch.action.shape[0]
        first, second = (net(obs, action, training=True)[rows:] for net in self.target_critics)
        lower = ops.where((self._mean(first) <= self._mean(second))[:, None], first, second)

        later = self.atoms[None] - (self.temperature() * log_prob)[:, None]
        returns = batch.reward[:, None] + batch.discount[:, None] * later
        target = ops.stop_gradient(kit.onto_atoms(returns, ops.exp(lower), self.atoms))
        first, second = (critic(obs, action)[:rows] for critic in self.critics)
        kit.log_values(ops.exp(first), target, lambda p: p @ self.atoms)
        cross_entropy = -(target * (first + second)).sum(axis=1) / 2
        return kit.Loss(cross_entropy, priority=cross_entropy)

    def plan(self) -> kit.Plan:
        config = self.config
        scaler = kit.ReplayRewardScaler(self.builder.config.num_envs, config.gamma, V_MAX)
        self._scaler = self.keep("reward scaler", scaler)
        critic, actor, *moves = super().plan()
        return [
            kit.OnSteps(scaler.watch),
            critic,
            kit.Host(lambda: restore_unit_weights(self.critics)),
            actor,
            kit.Host(lambda: restore_unit_weights([self.actor]), every=config.policy_delay),
            *moves,
        ]

    def target_moves(self) -> list[kit.Follow | kit.Host]:
        """The targets follow after every update of the critics, and not only with the actor's."""
        return [kit.Follow([*self.builder.targets], [*self.builder.sources], self.config.tau)]

    def preparers(self) -> list[kit.Preparer]:
        return [*super().preparers(), self._scaler.prepare]

    def make_learner(self) -> kit.Learner:
        learner = super().make_learner()
        learner.reward_scaler = self._scaler
        return learner


if __name__ == "__main__":
    kit.main(XQC)
