"""Bootstrapped DQN: several heads learn from their own targets, and each episode follows one."""

from dataclasses import dataclass

from twinrl.algorithms import dqn
from twinrl.backends import Spec, Tensor, ops
from twinrl.backends.state import Variables
from twinrl.backends.tensor import Array
from twinrl.common.agents.diagnostics import log_values
from twinrl.common.agents.off_policy import Batch, Loss
from twinrl.common.agents.presets import ATARI_PAPERS, NATURE_RMSPROP, Presets, with_image_and_goals
from twinrl.common.agents.q_learning import QAgent
from twinrl.common.commands import script
from twinrl.common.core.settings import setting
from twinrl.common.core.steps import Steps
from twinrl.common.nets.heads import ValueLayers, scale_gradient
from twinrl.common.nets.losses import legal
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class BootstrappedDQNConfig(dqn.HuberConfig):
    num_heads: int = setting(10, "heads in the ensemble", at_least=1, at_most=1000, on_load="match")
    head_probability: float = setting(
        1.0, "probability that a head learns from a transition", above=0, at_most=1
    )

    def check(self) -> None:
        super().check()
        if self.munchausen:
            raise UsageError("--munchausen needs one policy, but bootstrapped_dqn has one per head")


PRESETS: Presets = {
    "atari": {**ATARI_PAPERS, **NATURE_RMSPROP, "double": True, "clip_norm": 0},
    "vector": {**dqn.PRESETS["vector"], "double": True, "num_heads": 4, "head_probability": 0.8},
}


class BootstrappedDQN(QAgent[BootstrappedDQNConfig]):
    """Deep exploration by an ensemble of heads (Osband et al., 2016)."""

    name = "bootstrapped_dqn"
    config_type = BootstrappedDQNConfig
    presets = with_image_and_goals(PRESETS)
    unused_settings = ("munchausen", "munchausen_temperature", "munchausen_scale")

    def build_policy(self) -> None:
        super().build_policy()
        self._all_heads = self.compile(self.q, self.noise, explores=True)
        first_heads = [env % self.config.num_heads for env in range(self.config.num_envs)]
        self._episodes = self.keep("episodes", Variables(heads=first_heads))

    def build_learner(self, **extra_fields: Spec) -> None:
        super().build_learner(heads=Spec((self.config.num_heads,), "bool"), **extra_fields)
        self._bootstrap = self.generator("bootstrap")

    def network(self, net: ValueLayers, obs: Tensor) -> Tensor:
        # Every head learns at the full rate, and the torso from the mean of their gradients.
        features = scale_gradient(net.torso(obs), 1 / self.config.num_heads)
        heads = [net.head(features, 1, prefix=f"head{k}_") for k in range(self.config.num_heads)]
        return ops.concatenate(heads, axis=2)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(axis=2)

    def loss(self, batch: Batch) -> Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)  # (B, heads)
        next_values = self.target(batch.next_obs)  # (B, actions, heads)
        judged = self.q(batch.next_obs) if self.config.double else next_values
        best = legal(judged, batch.next_mask[:, :, None]).argmax(axis=1)
        picked = ops.one_hot(best, self.env_spec.num_actions).transpose(0, 2, 1)
        later = (picked * next_values).sum(axis=1)
        target = batch.reward[:, None] + batch.discount[:, None] * later
        error = chosen - ops.stop_gradient(target)
        losses = 2 * ops.huber(error, self.config.huber_delta) * batch.heads.to_float()
        log_values(chosen, target)
        return Loss(losses.sum(axis=1), priority=abs(error).mean(axis=1))

    def exploring_values(self, obs: Array) -> Array:
        values: Array = self._all_heads(obs=obs)[range(len(obs)), :, self._episodes.heads]
        return values

    def absorb(self, steps: Steps) -> None:
        """Draw the heads that learn from each step, and the head that each new episode follows."""
        rng, count, learners = self._bootstrap, self.config.num_heads, []
        for env, last in zip(steps.env, steps.last, strict=True):
            learners.append(rng.random(count) < self.config.head_probability)
            if last:
                self._episodes.heads[env] = int(rng.integers(count))
        super().absorb(steps.with_extras(heads=learners))


if __name__ == "__main__":
    script.main(BootstrappedDQN)
