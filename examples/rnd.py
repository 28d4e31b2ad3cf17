"""Random network distillation (Burda et al., 2019): a bonus for observations that are new.

twinrl examples/rnd.py:CuriousPPO --env minigrid:MiniGrid-Empty-8x8-v0 --final-step 60000 \\
    --env-kwargs '{"size": 10, "max_steps": 30}' --wrapper minigrid.wrappers:ImgObsWrapper
"""

from twinrl import kit
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Function, ops


class Curious:
    """A predictor learns to copy a random network, and errs most where it has seldom been."""

    #: The bonus for an observation that is one standard deviation newer than the rest of its batch.
    bonus_weight = 0.01

    def plan(self):
        def embed(layers, obs):
            hidden = self.hidden_layers(layers)
            return hidden.linear("output", hidden.features(self.inputs(obs), [64]), 32)

        spec = self.env_spec.observations.spec
        random = self.make_network("random", embed, spec, frozen=True)
        predictor = self.make_network("predictor", embed, spec)

        def error(obs):
            return ops.square(predictor(obs) - random(obs)).mean(axis=1)

        self.novelty = Function(self.backend, error, {"obs": spec.batched()})
        distil = kit.Train("predictor", lambda batch: error(batch.next_obs), [predictor])
        return [*super().plan(), distil]

    def preparers(self):
        def add_bonus(batch):
            novelty = self.novelty(obs=batch["next_obs"])
            # A bonus with the mean 0 is no reason to put off the end of an episode.
            bonus = (novelty - novelty.mean()) / (novelty.std() + 1e-8)
            return {"reward": batch["reward"] + self.bonus_weight * bonus}

        return [*super().preparers(), add_bonus]


class CuriousPPO(Curious, PPO):
    """PPO with random network distillation."""

    bonus_weight = 0.001  # PPO scales rewards up while they are small.


class CuriousDQN(Curious, DQN):
    """DQN with random network distillation."""
