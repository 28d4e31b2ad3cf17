"""One module per algorithm. Each is also a script."""

import importlib
from typing import TYPE_CHECKING, Any, cast

from twinrl.common.commands import sources
from twinrl.errors import UsageError

if TYPE_CHECKING:
    from twinrl.common.agents.agent import Agent

#: Each command's class and summary. They are listed here so that help imports none of them.
ALGORITHMS = {
    "dqn": ("DQN", "deep Q-learning"),
    "double_dqn": ("DoubleDQN", "DQN whose online network picks the next action"),
    "dueling_dqn": ("DuelingDQN", "DQN with value and advantage streams"),
    "noisy_dqn": ("NoisyDQN", "DQN that explores through noisy weights"),
    "prioritized_dqn": ("PrioritizedDQN", "DQN with prioritised replay"),
    "bootstrapped_dqn": ("BootstrappedDQN", "an ensemble of heads, one followed per episode"),
    "c51": ("C51", "categorical return distributions"),
    "qr_dqn": ("QRDQN", "return distributions as fixed quantiles"),
    "iqn": ("IQN", "return distributions as a learnt quantile function"),
    "rainbow": ("Rainbow", "C51 with all of DQN's improvements"),
    "r2d2": ("R2D2", "Q-learning with memory, from replayed sequences"),
    "lookahead": ("Lookahead", "predicts the next few rewards, without bootstrapping"),
    "pqn": ("PQN", "Q-learning on parallel environments, without replay or a target network"),
    "afterstate": ("Afterstate", "for board games: values the positions that moves leave"),
    "a2c": ("A2C", "advantage actor-critic"),
    "ppo": ("PPO", "proximal policy optimisation"),
    "ddpg": ("DDPG", "a deterministic actor for continuous actions"),
    "td3": ("TD3", "DDPG with twin critics and a delayed actor"),
    "sac": ("SAC", "soft actor-critic"),
    "td7": ("TD7", "TD3 with learnt embeddings and prioritised replay"),
    "tqc": ("TQC", "SAC with truncated quantile critics"),
    "crossq": ("CrossQ", "SAC with batch norm and no target networks"),
    "xqc": ("XQC", "SAC with batch norm, unit weights and categorical critics"),
    "bc": ("BC", "offline: imitates a dataset's actions"),
    "td3_bc": ("TD3BC", "offline: TD3 that stays close to a dataset's actions"),
    "iql": ("IQL", "offline: values only a dataset's actions, and imitates the better ones"),
    "cql": ("CQL", "offline: DQN that marks down the actions which a dataset lacks"),
}


def find(name: str) -> "type[Agent[Any]]":
    """Return one of `ALGORITHMS`, or a user's own from `file.py` or `module:Class`."""
    from twinrl.common.agents.agent import Agent
    from twinrl.common.core.settings import suggestion

    if name in ALGORITHMS:
        module = importlib.import_module(f"{__name__}.{name}")
        return cast("type[Agent[Any]]", getattr(module, ALGORITHMS[name][0]))
    if not sources.is_source(name):
        hint = suggestion(name.lower(), list(ALGORITHMS)) or "; `twinrl --help` lists them"
        raise UsageError(f"unknown algorithm {name!r}{hint}")
    return sources.find_class(name, Agent)  # type: ignore[type-abstract]
