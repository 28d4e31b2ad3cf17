"""Algorithms that use the hooks of commit 8d6e9c9."""

import numpy as np

from twinrl import kit
from twinrl.backends import ops


class Weighted(kit.PolicyGradientAgent):
    def policy_loss(self, log_prob, old_log_prob, advantage):
        return -log_prob * ops.exp(ops.clip(advantage, -2, 2))


class Smoothed(kit.ContinuousAgent):
    num_critics = 2

    def add_networks(self):
        self.target_actor = self.make_target(self.actor)
        return []

    def next_value(self, next_obs):
        action = ops.tanh(self.target_actor(next_obs))
        return sum(critic(next_obs, action) for critic in self.target_critics) / 2

    def actor_loss(self, obs):
        return {"loss": -self.critics[0](obs, self.best_action(obs)).mean()}

    def noisy_actions(self, obs):
        actions = self.best_actions(obs=obs)
        return np.float32(actions + self.exploration.uniform(-0.2, 0.2, actions.shape)).clip(-1, 1)
