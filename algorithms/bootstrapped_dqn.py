"""Bootstrapped DQN: several heads learn from their own targets, and each episode follows one."""

from collections.abc import Callable
from dataclasses import dataclass

from twinrl import kit
from twinrl.algorithms import dqn
from twinrl.backends import Network, Spec, Tensor, ops
from twinrl.backends.state import Variables
from twinrl.backends.tensor import Array


@dataclass(frozen=True, kw_only=True)
class BootstrappedDQNConfig(dqn.HuberConfig):
    num_heads: int = kit.setting(
        10, "heads in the ensemble", at_least=1, at_most=1000, on_load="match"
    )
    head_probability: float = kit.setting(
        1.0, "probability that a head learns from a transition", above=0, at_most=1
    )

    def check(self) -> None:
        super().check()
        if self.munchausen:
            raise kit.UsageError(
                "--munchausen needs one policy, but bootstrapped_dqn has one per head"
            )


PRESETS: kit.Presets = {
    "atari": {
        **kit.presets.ATARI_PAPERS,
        **kit.presets.NATURE_RMSPROP,
        "double": True,
        "clip_norm": 0,
    },
    "vector": {**dqn.PRESETS["vector"], "double": True, "num_heads": 4, "head_probability": 0.8},
}


def scale_gradient(x: Tensor, scale: float) -> Tensor:
    """The same values, through which only `scale` of the gradient passes."""
    frozen = ops.stop_gradient(x)
    return frozen + (x - frozen) * scale


class OneHeadAnEpisode(kit.Greedy):
    def __init__(
        self, builder: kit.Builder, values: Callable[[Tensor], Tensor], all_heads: Network
    ) -> None:
        super().__init__(builder, values, all_heads)
        config = builder.config
        self._count, self._probability = config.num_heads, config.head_probability
        self.extras = {"heads": Spec((self._count,), "bool")}
        first_heads = [env % self._count for env in range(config.num_envs)]
        self._episodes = builder.keep("episodes", Variables(heads=first_heads))
        self._bootstrap = builder.generator("bootstrap")

    def exploring_values(self, obs: Array) -> Array:
        values: Array = super().exploring_values(obs)[range(len(obs)), :, self._episodes.heads]
        return values

    def observe(self, steps: kit.Steps) -> kit.Steps:
        """Draw the heads that learn from each step, and the head that each new episode follows."""
        learners = []
        for env, last in zip(steps.env, steps.last, strict=True):
            learners.append(self._bootstrap.random(self._count) < self._probability)
            if last:
                self._episodes.heads[env] = int(self._bootstrap.integers(self._count))
        return super().observe(steps).with_extras(heads=learners)


class BootstrappedDQN(kit.QAgent[BootstrappedDQNConfig]):
    """Deep exploration by an ensemble of heads (Osband et al., 2016)."""

    name = "bootstrapped_dqn"
    config_type = BootstrappedDQNConfig
    presets = kit.presets.with_image_and_goals(PRESETS)
    unused_settings = ("munchausen", "munchausen_temperature", "munchausen_scale")

    def make_policy(self) -> kit.Policy:
        self.q = self.builder.make_q_network(self.network)
        return OneHeadAnEpisode(
            self.builder, lambda obs: self.values(self.q(obs, noise=False)), self.q
        )

    def network(self, net: kit.ValueLayers, obs: Tensor) -> Tensor:
        # Every head learns at the full rate, and the torso from the mean of their gradients.
        features = scale_gradient(net.torso(obs), 1 / self.config.num_heads)
        heads = [net.head(features, 1, prefix=f"head{k}_") for k in range(self.config.num_heads)]
        return ops.concatenate(heads, axis=2)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(axis=2)

    def loss(self, batch: kit.Batch) -> kit.Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)  # (B, heads)
        next_values = self.target(batch.next_obs)  # (B, actions, heads)
        judged = self.q(batch.next_obs) if self.config.double else next_values
        best = kit.legal(judged, batch.next_mask[:, :, None]).argmax(axis=1)
        picked = ops.one_hot(best, self.env_spec.num_actions).transpose(0, 2, 1)
        later = (picked * next_values).sum(axis=1)
        target = batch.reward[:, None] + batch.discount[:, None] * later
        error = chosen - ops.stop_gradient(target)
        losses = 2 * ops.huber(error, self.config.huber_delta) * batch.heads.to_float()
        kit.log_values(chosen, target)
        return kit.Loss(losses.sum(axis=1), priority=abs(error).mean(axis=1))


if __name__ == "__main__":
    kit.main(BootstrappedDQN)
