"""DQN: regress each action's value on the reward plus the best value of the next state."""

from dataclasses import dataclass

from twinrl.backends import Spec, Tensor, ops
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.presets import CONTROL, FAST, VECTOR, Presets, with_control
from twinrl.common.agents.q_learning import QAgent, QConfig
from twinrl.common.commands import script
from twinrl.common.core.settings import setting
from twinrl.common.nets.ranges import range_so_far


@dataclass(frozen=True, kw_only=True)
class HuberConfig(QConfig):
    huber_delta: float = setting(1.0, "error beyond which the Huber loss is linear", above=0)


@dataclass(frozen=True, kw_only=True)
class DQNConfig(HuberConfig):
    bound_values: bool = setting(
        False,
        "clip the next state's value to what the rewards so far could add up to",
        on_load="match",
    )


PRESETS: Presets = {
    "atari": {},
    "fast": FAST,
    # Unclipped returns reach the hundreds, where a linear loss all but ignores the rare falls.
    "vector": VECTOR | {"huber_delta": 1000},
    "2048": {
        "hidden": (256, 256, 128),
        "double": True,
        "dueling": True,
        "symmetries": True,
        "n_step": 5,
        "optimizer": "adam",
        "lr": 1e-3,
        "final_lr_scale": 0.05,
        "lr_duration": 600_000,
        "huber_delta": 1000,
        "clip_norm": 0,
        "batch_size": 128,
        "buffer_size": 200_000,
        "update_start": 5_000,
        "update_interval": 8,
        "target_update_interval": 2_000,
        "final_epsilon": 0.002,
        "schedule_duration": 50_000,
        "evaluate_epsilon": 0,
        "evaluate_episodes": 100,
        "evaluate_interval": 200_000,
        "final_step": 600_000,
    },
}
DQN_CONTROL = CONTROL | {
    "lr": 1e-3,
    "batch_size": 128,
    "buffer_size": 50_000,
    "target_update_interval": 400,
    "final_epsilon": 0.03,
    # It widens the gaps between the actions' values, which are slight at that horizon.
    "munchausen": True,
    # Above this error a crash counts for less, or the fear of it would keep a lander hovering.
    "huber_delta": 5,
    "bound_values": True,
}


class DQN(QAgent[DQNConfig]):
    """Deep Q-learning (Mnih et al., 2015)."""

    name = "dqn"
    config_type = DQNConfig
    presets = with_control(PRESETS, DQN_CONTROL)

    def build_learner(self, **extra_fields: Spec) -> None:
        if self.config.bound_values:
            self.reward_range = self.make_network("reward_range", range_so_far, Spec(()))
        super().build_learner(**extra_fields)

    def loss(self, batch: Batch) -> Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)
        next_values = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_values)
        later = self.bounded(select(next_values), reward)
        error = chosen - ops.stop_gradient(reward + batch.discount * later)
        # Doubled, so that it is the squared error near zero, like nnabla's Huber loss.
        return Loss(2 * ops.huber(error, self.config.huber_delta), priority=abs(error))

    def bounded(self, values: Tensor, rewards: Tensor) -> Tensor:
        """No return can pass that of the best n-step reward for ever, or that of the worst."""
        discount = self.config.gamma**self.config.n_step
        if not self.config.bound_values or discount == 1:
            return values
        bounds = self.reward_range(rewards, training=True) / (1 - discount)
        return ops.clip(values, bounds[:1], bounds[1:])


if __name__ == "__main__":
    script.main(DQN)
