"""DQN: regress each action's value on the reward plus the best value of the next state."""

from dataclasses import dataclass

from twinrl import kit
from twinrl.backends import Spec, Tensor, ops


@dataclass(frozen=True, kw_only=True)
class HuberConfig(kit.QConfig):
    huber_delta: float = kit.setting(1.0, "error beyond which the Huber loss is linear", above=0)


@dataclass(frozen=True, kw_only=True)
class DQNConfig(HuberConfig):
    bound_values: bool = kit.setting(
        False,
        "clip the next state's value to what the rewards so far could add up to",
        on_load="match",
    )


PRESETS: kit.Presets = {
    "atari": {},
    # docs/algorithms/dqn.md has the reasons.
    "fast": {
        **kit.presets.FAST,
        "munchausen": True,
        "double": False,
        "lr": 5e-4,
        "lr_duration": 2_000_000,
        "gamma": 0.99,
        "n_step": 3,
        "buffer_size": 500_000,
        "target_update_interval": 1_600,
        "epsilon": 0.25,
        "schedule_duration": 1_500_000,
        "importance_duration": 2_000_000,
        "final_step": 2_000_000,
    },
    # Unclipped returns reach the hundreds, where a linear loss all but ignores the rare falls.
    "vector": kit.presets.VECTOR | {"huber_delta": 1000},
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
DQN_CONTROL = kit.presets.CONTROL | {
    "lr": 1e-3,
    "batch_size": 128,
    "buffer_size": 50_000,
    "target_update_interval": 400,
    "final_epsilon": 0.03,
    # It widens the gaps between the actions' values, which are slight at that horizon.
    "munchausen": True,
    "epsilon_wait": 100_000,
    # Above this error a crash counts for less, or the fear of it would keep a lander hovering.
    # So does a goal that is seldom reached, which a much lower value would all but ignore.
    "huber_delta": 25,
    "bound_values": True,
}
SELF_PLAY = PRESETS["vector"] | {
    "hidden": (256, 256),
    "double": True,
    "num_envs": 64,
    "openings": 4,
    "lr": 1e-3,
    "lr_duration": 300_000,
    "gamma": 0.95,
    # A longer return would blame a move for the random ones that followed it.
    "n_step": 1,
    "batch_size": 256,
    "update_interval": 64,
    "target_update_interval": 2048,
    "final_epsilon": 0.2,
    "schedule_duration": 30_000,
    "importance_duration": 300_000,
    "evaluate_interval": 30_000,
    "save_interval": 30_000,
    "final_step": 300_000,
}


class DQN(kit.QAgent[DQNConfig]):
    """Deep Q-learning (Mnih et al., 2015)."""

    name = "dqn"
    config_type = DQNConfig
    presets = kit.presets.with_control(PRESETS, DQN_CONTROL) | {"self-play": SELF_PLAY}

    def plan(self) -> kit.Plan:
        if self.config.bound_values:
            self.reward_range = self.make_network("reward_range", kit.range_so_far, Spec(()))
        return super().plan()

    def loss(self, batch: kit.Batch) -> kit.Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)
        next_values = self.target(batch.next_obs)
        reward, select = self.backup(batch, next_values)
        later = select(next_values)
        kit.log_values(chosen, reward + batch.discount * later)
        error = chosen - ops.stop_gradient(reward + batch.discount * self.bounded(later, reward))
        # Doubled, so that it is the squared error near zero, like nnabla's Huber loss.
        return kit.Loss(2 * ops.huber(error, self.config.huber_delta), priority=abs(error))

    def bounded(self, values: Tensor, rewards: Tensor) -> Tensor:
        """No return can pass that of the best n-step reward for ever, or that of the worst."""
        discount = self.config.gamma**self.config.n_step
        if not self.config.bound_values or discount == 1:
            return values
        bounds = self.reward_range(rewards, training=True) / (1 - discount)
        return ops.clip(values, bounds[:1], bounds[1:])


if __name__ == "__main__":
    kit.main(DQN)
