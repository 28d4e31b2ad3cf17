"""Turn a model that Stable-Baselines3 saved into a run. Nothing in its files is executed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrl import algorithms
from twinrl.backends.network import named_weights
from twinrl.backends.state import check_arrays
from twinrl.common.agents.agent import Agent
from twinrl.common.commands.arguments import Parser
from twinrl.common.commands.flags import add_setting
from twinrl.common.core.config import Config
from twinrl.common.importing.archive import DAMAGE, read_model, read_normalization, was_normalized
from twinrl.common.importing.networks import Conversion
from twinrl.common.importing.settings import Hyperparameters
from twinrl.common.nets.normalizer import settle
from twinrl.errors import UsageError

_SETTINGS = ("env", "env_kwargs", "wrapper", "backend")


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl import", description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL.zip", help="the file from model.save")
    parser.add_argument(
        "--logdir", type=Path, metavar="RUN", required=True, help="folder for the run"
    )
    parser.add_argument(
        "--vec-normalize", type=Path, metavar="FILE", help="the file from VecNormalize.save"
    )
    for name in _SETTINGS:
        add_setting(parser, Config, name)
    args = parser.parse_args(argv)
    if "env" not in args:
        parser.error("--env is required, since a model does not name its environment")
    given = {name: getattr(args, name) for name in _SETTINGS if name in args}
    try:
        agent, lost = _imported(args.model, args.vec_normalize, given)
    except DAMAGE as error:
        reason = error if isinstance(error, UsageError) else f"it is damaged or too old ({error!r})"
        raise UsageError(f"cannot import {args.model}: {reason}") from error
    with agent:
        agent.train(0, logdir=args.logdir.expanduser(), quiet=True)
    print(f"wrote {args.logdir}, a run of {agent.name}")
    print(f"not carried over: {'; '.join(lost)}")


def _imported(
    path: Path, statistics: Path | None, given: dict[str, Any]
) -> tuple[Agent[Any], list[str]]:
    """The agent, and what of the model has no counterpart in it."""
    model = read_model(path)
    algorithm = algorithms.find(model.algorithm)
    _, env_spec = algorithm.resolve(given)
    is_normalized = was_normalized(model, env_spec.spaces.observation)
    normalization = read_normalization(statistics, is_normalized)
    conversion = Conversion(model, normalization, env_spec)
    hyperparameters = Hyperparameters(model)
    agent = algorithm(**hyperparameters.settings | conversion.settings | given)
    networks = agent.builder.networks
    weights = named_weights(networks)
    shapes = {name: x.shape for name, x in weights.items()}
    # Only gSDE's noise has no counterpart.
    weights = {k: x for k, x in weights.items() if k == "spread/log_std"} | conversion.weights
    check_arrays(weights, shapes)
    for network in networks:
        network.load_state({key: weights[p.name] for key, p in network.parameters.items()})
    agent.move_targets(1)
    if agent.builder.normalizer:
        settle(agent.builder.normalizer)
    if agent.learner.reward_scaler and normalization.reward_scale:
        agent.learner.reward_scaler.set_scale(normalization.reward_scale)
        agent.weights.loaded_notes["reward_scale"] = normalization.reward_scale
    elif normalization.reward_scale:
        hyperparameters.lost.append("norm_reward, so its values were put into the rewards' units")
    if is_normalized is None and statistics is None and model.data["num_timesteps"]:
        unknown = (
            "any VecNormalize, of which this file shows no sign; it would need --vec-normalize"
        )
        hyperparameters.lost.append(unknown)
    return agent, hyperparameters.lost
