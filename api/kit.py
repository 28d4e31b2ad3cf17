"""What every algorithm is written with. docs/your-own-algorithm.md shows how."""

import os
from pathlib import Path

from twinrl.backends.tensor import Array
from twinrl.common.agents import presets
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.atoms import Atoms, AtomsConfig
from twinrl.common.agents.continuous import (
    ActorConfig,
    ContinuousAgent,
    ContinuousConfig,
    OfflineContinuousAgent,
)
from twinrl.common.agents.policy_gradient import PolicyGradientAgent, PolicyGradientConfig
from twinrl.common.agents.presets import Presets, Settings
from twinrl.common.agents.q_learning import (
    OfflineQAgent,
    QAgent,
    QConfig,
    TargetConfig,
    ValueConfig,
)
from twinrl.common.agents.soft_actor import SoftActorAgent, SoftActorConfig
from twinrl.common.builder import Builder
from twinrl.common.commands.script import main
from twinrl.common.core.batches import on_any_batch
from twinrl.common.core.config import ENV_HELP
from twinrl.common.core.settings import one_of, setting
from twinrl.common.core.steps import Steps
from twinrl.common.envs.afterstates import afterstates_of
from twinrl.common.learners.diagnostics import log_metric, log_summary, log_values
from twinrl.common.learners.learner import Learner
from twinrl.common.learners.plan import Batch, Follow, Host, Loss, OnSteps, Plan, Preparer, Train
from twinrl.common.learners.replay import OffPolicyConfig, ReplayConfig, ReplayLearner
from twinrl.common.learners.rollout import OnPolicyConfig, RolloutLearner
from twinrl.common.learners.sequences import SequenceConfig, SequenceLearner
from twinrl.common.memory.columns import Columns
from twinrl.common.memory.replay import NStep
from twinrl.common.memory.returns import ReplayRewardScaler
from twinrl.common.nets.distributions import Categorical, Gaussian
from twinrl.common.nets.heads import ValueLayers
from twinrl.common.nets.losses import legal, midpoints, onto_atoms, quantile_loss
from twinrl.common.nets.n_tuples import NTuples
from twinrl.common.nets.ranges import range_so_far
from twinrl.common.nets.torsos import NetworkConfig
from twinrl.common.policies.deterministic import Deterministic
from twinrl.common.policies.exploration import NoiseConfig, RandomStreaks
from twinrl.common.policies.greedy import EpsilonConfig, Greedy, best_values
from twinrl.common.policies.policy import Decision, Mode, Policy, PolicyWrapper
from twinrl.common.policies.stochastic import Stochastic
from twinrl.errors import UsageError

__all__ = [
    "ENV_HELP",
    "ActorConfig",
    "Agent",
    "Atoms",
    "AtomsConfig",
    "Batch",
    "Builder",
    "Categorical",
    "Columns",
    "ContinuousAgent",
    "ContinuousConfig",
    "Decision",
    "Deterministic",
    "EpsilonConfig",
    "Follow",
    "Gaussian",
    "Greedy",
    "Host",
    "Learner",
    "Loss",
    "Mode",
    "NStep",
    "NTuples",
    "NetworkConfig",
    "NoiseConfig",
    "OffPolicyConfig",
    "OfflineContinuousAgent",
    "OfflineQAgent",
    "OnPolicyConfig",
    "OnSteps",
    "Plan",
    "Policy",
    "PolicyGradientAgent",
    "PolicyGradientConfig",
    "PolicyWrapper",
    "Preparer",
    "Presets",
    "QAgent",
    "QConfig",
    "RandomStreaks",
    "ReplayConfig",
    "ReplayLearner",
    "ReplayRewardScaler",
    "RolloutLearner",
    "SequenceConfig",
    "SequenceLearner",
    "Settings",
    "SoftActorAgent",
    "SoftActorConfig",
    "Steps",
    "Stochastic",
    "TargetConfig",
    "Train",
    "UsageError",
    "ValueConfig",
    "ValueLayers",
    "afterstates_of",
    "best_values",
    "legal",
    "log_metric",
    "log_summary",
    "log_values",
    "main",
    "midpoints",
    "on_any_batch",
    "one_of",
    "onto_atoms",
    "plot_distributions",
    "presets",
    "quantile_loss",
    "range_so_far",
    "setting",
]


def plot_distributions(atoms: Array, probabilities: Array, path: str | os.PathLike[str]) -> None:
    """Draw each action's `probabilities` on the `atoms`, to a PNG, SVG or PDF at `path`."""
    # Matplotlib takes long to import, and training does without it.
    from twinrl.common.reports import plots

    plots.plot_distributions(atoms, probabilities, Path(path))
