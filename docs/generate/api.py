"""The API reference. What is listed here is the public surface, and so must keep working."""

import functools
import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import twinrl
from generate.markdown import print_blocks, table
from twinrl import backends, kit
from twinrl.backends import ops

_AGENTS = "twinrl.common.agents"
_TRAINING = "twinrl.common.training"
#: Each section's objects.
SECTIONS = {
    "Functions": [f"twinrl:{name}" for name in twinrl.__all__],
    "Agents": [
        f"{_AGENTS}.agent:Agent",
        "twinrl.algorithms.c51:C51",
    ],
    "What agents return": [
        f"{_TRAINING}.evaluator:Evaluation",
        f"{_TRAINING}.statistics:History",
        f"{_AGENTS}.queries:ActorState",
        f"{_TRAINING}.callbacks:Event",
    ],
    "Errors": [f"twinrl.errors:{x}" for x in ("UsageError", "ShapeError", "NonFiniteError")],
    "The kit": [f"twinrl.kit:{name}" for name in kit.__all__],
    "The backend interface": [
        *(f"twinrl.backends:{name}" for name in backends.__all__ if name != "ops"),
        "twinrl.backends.layers:filled",
    ],
    "Operations": [f"twinrl.backends.ops:{name}" for name in ops.__all__],
}
#: The public methods and properties of each class.
MEMBERS = {
    "Agent": "train evaluate act action_probabilities state_values q_values actor_state make_env "
    "step save load export close",
    "twinrl.kit.Agent": "make_policy plan preparers make_learner values_of values_need_masks keep "
    "generator make_network make_target move_targets compile inputs hidden_layers update",
    "C51": "return_distribution plot_return_distribution",
    "Evaluation": "mean_return returns means",
    "ActorState": "array reset",
    "Event": "log stop set_lr set_env",
    "QAgent": "loss backup network values features add_networks",
    "QConfig": "check",
    "PolicyGradientAgent": "policy_loss loss features add_networks",
    "ContinuousAgent": "next_value actor_loss noisy_actions best_action best_actions actor_network "
    "critic_network observation_features critic_features critic_value critic_loss squared_errors "
    "add_networks add_critic_networks actor_policy target_moves update_targets",
    "SoftActorAgent": "sample temperature with_temperature_loss",
    "Atoms": "array widening",
    "Builder": "make_q_network",
    "Categorical": "log_prob entropy",
    "Deterministic": "sample",
    "Gaussian": "log_prob",
    "Greedy": "values exploring_values explore",
    "NoiseConfig": "make_noise",
    "Policy": "act initial_state observe probabilities q_values export",
    "ReplayLearner": "make_memory make_columns updates_due",
    "RolloutLearner": "returns",
    "Steps": "with_extras",
    "ValueLayers": "torso head",
    "OfflineContinuousAgent": "batch_actor_loss",
    "Backend": "own_threads",
    "Layers": "dense conv layer_norm batch_norm batch_renorm dropout parameter buffer assign",
    "Network": "copy follow shapes state load_state",
    "Tensor": "ndim size to_float reshape transpose sum mean max min argmax",
    "Update": "gradients state load_state",
}
#: The classes that users make themselves, whose arguments are therefore shown.
CONSTRUCTED = (
    "Adam Atoms Categorical CenteredRMSprop ClipNorm Decision Deterministic Follow Function "
    "Gaussian Greedy Host Loss Network OnSteps PolicyWrapper ReplayLearner RMSprop "
    "RandomStreaks RolloutLearner Spec Stochastic Train Update"
)
#: The names that have no docstring of their own.
VALUES = {
    "ENV_HELP": "The help of `env`, for a config that gives it another default.",
    "Plan": "The type of a list of `Train`, `Follow`, `Host` and `OnSteps`.",
    "Preparer": "The type of a function that `Agent.preparers` lists.",
    "Presets": "The type of a dict from a preset's name to its `Settings`.",
    "Settings": "The type of a dict from a setting's name to its value.",
    "presets": "The module of settings that twinrl's own presets start from, such as `VECTOR`.",
}


class Entry(NamedTuple):
    name: str
    #: None for what is not called.
    signature: inspect.Signature | None
    docstring: str

    @property
    def heading(self) -> str:
        if self.signature is None:
            return self.name
        return f"{self.name}{self.signature}"


def entries(path: str) -> Iterator[Entry]:
    """An object's entry, and then those of its members."""
    module, name = path.split(":")
    found = pkgutil.resolve_name(path)
    is_importable = not module.startswith(("twinrl.common", "twinrl.algorithms"))
    title = f"{module.removeprefix('twinrl.backends.')}.{name}" if is_importable else name
    if name in VALUES:
        yield Entry(title, None, VALUES[name])
    elif title == "Agent":
        yield Entry(name, _signature(found.__init__), _docstring(found.__init__))
    else:
        is_called = not inspect.isclass(found) or name in CONSTRUCTED.split()
        yield Entry(title, _signature(found) if is_called else None, _docstring(found))
    for member in MEMBERS.get(title, MEMBERS.get(name, "")).split():
        attribute = getattr(found, member)
        is_value = isinstance(attribute, property | functools.cached_property)
        signature = None if is_value else _signature(attribute)
        yield Entry(f"{name}.{member}", signature, _docstring(attribute))


def _docstring(found: Any) -> str:
    """A method may inherit its docstring. That of a class's base would describe something else."""
    if inspect.isclass(found):
        return inspect.cleandoc(found.__doc__ or "")
    return inspect.getdoc(found) or ""


def _signature(function: Any) -> inspect.Signature:
    """Without `self` and annotations. A default that is a function is shown by its name."""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Name(p.default) if inspect.isfunction(p.default) else p.default,
        )
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return inspect.Signature(parameters)


class _Name:
    def __init__(self, function: Any) -> None:
        self._name: str = function.__name__

    def __repr__(self) -> str:
        return self._name


def api_reference(section: str) -> None:
    found = [entry for path in SECTIONS[section] for entry in entries(path)]
    if section == "Operations":
        rows = [[f"`{x.heading}`", " ".join(x.docstring.split())] for x in found]
        print_blocks(table(["Function", "Result"], rows))
    else:
        print_blocks("\n".join(map(_as_item, found)))


def _as_item(entry: Entry) -> str:
    """One paragraph. The sections `Args:` and `Attributes:` become a list below it."""
    text, _, listed = re.sub(r"(Args|Attributes):\n", "\0", entry.docstring).partition("\0")
    items = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", listed, flags=re.MULTILINE)
    lines = [f"- **`{entry.heading}`** {text}", *(f"- `{name}`: {said}" for name, said in items)]
    return "\n    ".join(" ".join(line.split()) for line in lines)
