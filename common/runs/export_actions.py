"""--actions: from a policy's outputs to the action that `act` returns, inside the graph."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from twinrl.backends import Tensor, ops
from twinrl.common.core.actions import Actions, CompositeActions, JointActions, is_continuous
from twinrl.common.core.leaves import Space, bounds, leaves, subscripts
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

#: The score of an illegal option. It is finite, since nnabla's C runtime multiplies by it.
_NEVER = -1e30


def choices_of(actions: Actions) -> list[int]:
    """How many options each of the environment's own choices has. A mask has a flag for each."""
    return CompositeActions(actions.space).choices if actions.choices else []


def action_meanings(space: Space) -> dict[str, str]:
    """By the name of each output, in the order of the space's leaves."""
    return {
        "/".join(["action", *map(str, path)]): f"action{subscripts(path)}, of {shown(leaf)}"
        for path, leaf in leaves(space)
    }


def best_actions(
    outputs: Mapping[str, Tensor], actions: Actions, mask: Tensor | None
) -> dict[str, Tensor]:
    """`outputs` are those of `Policy.export`, and `mask` holds floats."""
    (name, whole), *others = outputs.items()
    is_known = name in ("q_values", "logits", "action", "logits_and_action")
    if others or not is_known or whole.shape[1:] != (actions.size,):
        raise UsageError(
            f"--actions cannot be used with this policy, which exports {' and '.join(outputs)} and "
            "not a score for each action"
        )
    split = actions.size - actions.num_continuous
    chosen = _best_options(whole[:, :split], actions, mask) if split else None
    numbers = whole[:, split:] if actions.num_continuous else None
    found, used = [], {True: 0, False: 0}
    for _, leaf in leaves(actions.space):
        is_number, shape = is_continuous(leaf), leaf.shape or ()
        start, source = used[is_number], numbers if is_number else chosen
        assert source is not None
        used[is_number] += math.prod(shape)
        own = source[:, start : used[is_number]]
        if not is_number:
            own = ops.floor(own + bounds(leaf)[0].reshape(1, -1))
        found.append(own.reshape(whole.shape[0], *shape))
    return dict(zip(action_meanings(actions.space), found, strict=True))


def _best_options(scores: Tensor, actions: Actions, mask: Tensor | None) -> Tensor:
    """The number of each choice's option, as floats."""
    choices = choices_of(actions)
    spans = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(choices)])]
    # As in `act`, a choice with no legal option allows them all.
    flags = [] if mask is None else [mask[:, span] for span in spans]
    flags = [x + ops.equal(x.sum(axis=1, keepdims=True), 0).to_float() for x in flags]
    if not isinstance(actions, JointActions):
        each = itertools.zip_longest((scores[:, span] for span in spans), flags)
        return ops.concatenate([_best(*pair).to_float()[:, None] for pair in each], axis=1)
    options = np.array(list(itertools.product(*map(range, choices))))
    legal = None
    for number, own in enumerate(flags):
        allowed = own @ ops.constant(np.eye(choices[number])[:, options[:, number]])
        legal = allowed if legal is None else legal * allowed
    return ops.one_hot(_best(scores, legal), len(options)) @ ops.constant(options)


def _best(scores: Tensor, legal: Tensor | None) -> Tensor:
    return (scores if legal is None else ops.where(legal > 0, scores, _NEVER)).argmax(axis=1)
