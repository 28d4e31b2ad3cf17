"""Deep Q-learning."""

from dataclasses import dataclass
from typing import Any, ClassVar

from twinrl.backends import Layers, Tensor, ops
from twinrl.common import script
from twinrl.common.config import setting
from twinrl.common.networks import torso
from twinrl.common.q_learning import VECTOR, Batch, Loss, QAgent, QConfig, legal


@dataclass(frozen=True, kw_only=True)
class DQNConfig(QConfig):
    huber_delta: float = setting(1.0, "error beyond which the loss grows linearly", above=0)


class DQN(QAgent[DQNConfig]):
    """Deep Q-learning (Mnih et al., 2015)."""

    name = "dqn"
    config_type = DQNConfig
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "atari": {},
        "vector": VECTOR | {"huber_delta": 1000},
    }

    def network(self, layers: Layers, obs: Tensor) -> Tensor:
        return layers.dense("output", torso(layers, obs, self.config.hidden), self.task.num_actions)

    def loss(self, batch: Batch) -> Loss:
        chosen = ops.take(self.q(batch.obs), batch.action)
        best_next = legal(self.target(batch.next_obs), batch.next_mask).max(axis=1)
        error = chosen - ops.stop_gradient(batch.reward + batch.discount * best_next)
        return Loss(2 * ops.huber(error, self.config.huber_delta), priority=abs(error))


if __name__ == "__main__":
    script.main(DQN)
