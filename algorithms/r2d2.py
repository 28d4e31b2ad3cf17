"""R2D2: double Q-learning with a recurrent network, from replayed sequences."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Network, Tensor, ops

#: The slope that rescaling keeps however large a value is, so that it can be undone.
SLOPE = 1e-3


@dataclass(frozen=True, kw_only=True)
class R2D2Config(kit.TargetConfig, kit.SequenceConfig):
    rescale_values: bool = kit.setting(True, "learn values on a square-root scale", on_load="match")
    priority_mix: float = kit.setting(
        0.9,
        "weight of a sequence's largest error in its priority; its mean error has the rest",
        at_least=0,
        at_most=1,
    )


PAPER = {
    "dueling": True,
    "prioritized": True,
    "priority_exponent": 0.9,
    "importance_exponent": 0.6,
    "n_step": 5,
    "clip_rewards": False,
    "optimizer": "adam",
    "clip_mode": "global",
}
PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **PAPER,
        "hidden": (512, 512),
        "recurrent_size": 512,
        "gamma": 0.997,
        "lr": 1e-4,
        "optimizer_eps": 1e-3,
        "clip_norm": 40,
        "num_envs": 16,
        "update_interval": 320,
        "target_update_interval": 100_000,
    },
    "vector": {
        **kit.presets.VECTOR,
        **PAPER,
        "recurrent_size": 64,
        "sequence_length": 16,
        "burn_in": 8,
        "batch_size": 32,
        "lr": 2e-3,
        "final_lr_scale": 0.05,
        "clip_norm": 10,
        "num_envs": 4,
        "update_interval": 16,
        "target_update_interval": 800,
        "schedule_duration": 20_000,
        "lr_duration": 100_000,
        "importance_duration": 100_000,
        "final_step": 100_000,
    },
}
ON_IMAGES = kit.presets.IMAGE | {
    "hidden": (256, 256),
    "recurrent_size": 128,
    "n_step": 5,
    "batch_size": 8,
}


def rescale(value: Tensor) -> Tensor:
    """sign(x) (sqrt(|x| + 1) - 1) + SLOPE x (Pohlen et al., 2018), written so as not to cancel."""
    return value / (ops.sqrt(abs(value) + 1) + 1) + SLOPE * value


def unscale(scaled: Tensor) -> Tensor:
    """The inverse. `root` is sqrt(|x| + 1), which solves a quadratic equation."""
    constant = abs(scaled) + 1 + SLOPE
    root = 2 * constant / (ops.sqrt(1 + 4 * SLOPE * constant) + 1)
    return scaled / (1 / (root + 1) + SLOPE)


def n_step_returns(
    reward: Tensor, discount: Tensor, is_step: Tensor, value: Tensor, n: int
) -> Tensor:
    """For all but the last n rows of (batch, time) arrays. An episode's last row stops a sum."""
    returns = value
    for _ in range(n):
        rows = returns.shape[1] - 1
        longer = reward[:, :rows] + discount[:, :rows] * returns[:, 1:]
        returns = ops.where(is_step[:, :rows], longer, value[:, :rows])
    return returns


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """From (batch, time, actions) to (batch, time)."""
    return ops.take(values.reshape(actions.size, -1), actions.reshape(-1)).reshape(*actions.shape)


class R2D2(kit.Agent[R2D2Config]):
    """Recurrent replay distributed DQN (Kapturowski et al., 2019), in one process."""

    name = "r2d2"
    config_type = R2D2Config
    presets = kit.presets.with_image(PRESETS, ON_IMAGES)
    unused_settings = ("hindsight", "hindsight_share", "symmetries")

    def make_policy(self) -> kit.Policy:
        self.q = self.builder.make_q_network()
        return kit.Greedy(
            self.builder, lambda obs: self.in_rewards(self.q(obs, noise=False)), self.q
        )

    def plan(self) -> kit.Plan:
        config, recurrence = self.config, self.builder.recurrence
        assert recurrence
        self.recurrence, self.online = recurrence, [recurrence.network, self.q]
        self.targets = [self.make_target(network) for network in self.online]
        return [
            kit.Train("update", self.loss, self.online),
            kit.Follow(
                self.targets, self.online, config.tau, every_steps=config.target_update_interval
            ),
        ]

    def make_learner(self) -> kit.SequenceLearner:
        return kit.SequenceLearner(self.builder, self.plan(), self.preparers(), self.policy.extras)

    def loss(self, batch: kit.Batch) -> kit.Loss:
        config = self.config
        learnt = slice(config.burn_in, config.burn_in + config.sequence_length)
        online = self.after_burn_in(batch, self.online)
        chosen = of_actions(online[:, : config.sequence_length], batch.action[:, learnt])
        target = ops.stop_gradient(self.target(batch, online))
        is_step = batch.is_step[:, learnt]
        share = ops.maximum(is_step.to_float().mean(), 1 / is_step.size)
        logged = [ops.where(is_step, self.in_rewards(x) / share, 0) for x in (chosen, target)]
        kit.log_values(logged[0], logged[1])

        errors = ops.where(is_step, abs(chosen - target), 0)
        mean_error = errors.sum(axis=1) / ops.maximum(is_step.to_float().sum(axis=1), 1)
        priority = config.priority_mix * errors.max(axis=1) + (1 - config.priority_mix) * mean_error
        return kit.Loss(ops.square(errors).mean(axis=1), priority)

    def after_burn_in(self, batch: kit.Batch, networks: Sequence[Network]) -> Tensor:
        """The networks' outputs for the later rows. The earlier ones only refresh the state."""
        (recurrent, q), state, start = networks, batch.state, self.config.burn_in
        unroll = functools.partial(self.recurrence.unroll, network=recurrent)
        if start:
            state = ops.stop_gradient(
                unroll(batch.obs[:, :start], state, batch.first[:, :start])[1]
            )
        features, _ = unroll(batch.obs[:, start:], state, batch.first[:, start:])
        return q(features.reshape(-1, self.recurrence.size)).reshape(*features.shape[:2], -1)

    def target(self, batch: kit.Batch, online: Tensor) -> Tensor:
        """The online network chooses each row's action, and the target network values it."""
        config, rows = self.config, slice(self.config.burn_in, None)
        best = kit.legal(online, batch.mask[:, rows]).argmax(axis=2)
        value = self.in_rewards(of_actions(self.after_burn_in(batch, self.targets), best))
        reward = batch.reward[:, rows]
        if config.clip_rewards:
            reward = ops.clip(reward, -1, 1)
        discount = config.gamma * (1 - batch.terminal[:, rows].to_float())
        returns = n_step_returns(reward, discount, batch.is_step[:, rows], value, config.n_step)
        return rescale(returns) if config.rescale_values else returns

    def in_rewards(self, outputs: Tensor) -> Tensor:
        return unscale(outputs) if self.config.rescale_values else outputs


if __name__ == "__main__":
    kit.main(R2D2)
