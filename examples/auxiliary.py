"""DQN with an auxiliary head, which predicts the observation that follows an action."""

from twinrl import kit
from twinrl.algorithms.dqn import DQN
from twinrl.backends import ops


class Predicting(DQN):
    """DQN whose torso also learns to predict the next observation."""

    def add_networks(self):
        def head(layers, obs, action):
            chosen = ops.one_hot(action, self.env_spec.num_actions)
            x = ops.concatenate([self.features(obs), chosen], axis=1)
            x = ops.relu(layers.dense("hidden", x, 64))
            return layers.dense("output", x, self.inputs(obs)[:1].size)

        specs = self.env_spec.observations.spec, self.env_spec.actions.spec
        self.head = self.make_network("head", head, *specs)
        return [self.head]

    def loss(self, batch):
        value, priority = super().loss(batch)
        # With --n-step, `next_obs` is that many steps later.
        predicted = self.head(batch.obs, batch.action)
        error = ops.square(predicted - self.inputs(batch.next_obs).reshape(*predicted.shape))
        kit.log_metric("prediction_loss", error)
        return kit.Loss(value + error.mean(axis=1), priority)


if __name__ == "__main__":
    kit.main(Predicting)
