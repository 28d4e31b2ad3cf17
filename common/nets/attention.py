"""A network for observations that hold sets of things. Their order changes nothing."""

import functools
from typing import NamedTuple

from gymnasium import spaces

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.imported.products import attention_weights
from twinrl.backends.layers import glorot_uniform
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

_WIDTH, _HEADS, _FEATURES = 64, 4, 128


class _Set(NamedTuple):
    #: It has a row for each thing.
    things: Part
    #: It is 1 for each row that holds one, if not all do.
    mask: Part | None


def attention(layers: Layers, obs: Tensor, observations: Observations | None = None) -> Tensor:
    """One block of a transformer without positions, and then the mean and the maximum."""
    assert observations
    sets, batch, flat = _sets(observations), obs.shape[0], obs.reshape(obs.shape[0], -1)

    def read(part: Part) -> Tensor:
        return flat[:, observations.columns_of(part)].reshape(batch, observations.frames, -1)

    tokens, present = [], []
    for number, (things, mask) in enumerate(sets, 1):
        count = things.shape[0]
        rows = read(things).reshape(batch, observations.frames, count, -1).transpose(0, 2, 1, 3)
        tokens.append(layers.dense(f"set{number}", rows.reshape(batch, count, -1), _WIDTH))
        present.append(read(mask)[:, -1] if mask else ops.constant([[1] * count] * batch))
    x, is_absent = ops.concatenate(tokens, 1), ops.concatenate(present, 1) == 0
    others = [part for part in observations.parts if not any(part in own for own in sets)]
    context = []
    if others:
        joined = ops.concatenate([read(part).reshape(batch, -1) for part in others], 1)
        context.append(layers.dense("context", joined, _WIDTH))
        x += context[0][:, None]
    x = ops.relu(x)
    x += _attend(layers, x, is_absent)
    x += layers.dense("mix2", ops.relu(layers.dense("mix1", x, _WIDTH)), _WIDTH)
    # Absent things count as zeros, which after the ReLU are below all the others.
    x = ops.where(is_absent[:, :, None], 0, ops.relu(x))
    mean = x.sum(1) / ops.maximum((is_absent == 0).to_float().sum(1, keepdims=True), 1)
    pooled = ops.concatenate([mean, x.max(1), *map(ops.relu, context)], 1)
    return ops.relu(layers.dense("fc", pooled, _FEATURES))


def _attend(layers: Layers, x: Tensor, is_absent: Tensor) -> Tensor:
    def by_head(y: Tensor) -> Tensor:
        return y.reshape(*x.shape[:2], _HEADS, -1).transpose(0, 2, 1, 3)

    query, value = (by_head(layers.dense(name, x, _WIDTH)) for name in ("query", "value"))
    # The softmax would cancel a bias of the keys.
    weight = layers.parameter("key/weight", (_WIDTH, _WIDTH), glorot_uniform)
    key = by_head(ops.dense(x, weight, ops.constant([0] * _WIDTH)))
    mixed = attention_weights(query, key, [is_absent[:, None, None]]) @ value
    return layers.dense("attended", mixed.transpose(0, 2, 1, 3).reshape(*x.shape), _WIDTH)


def shared_moments(
    observations: Observations, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """For --normalize-obs. All of a set's rows get the same moments, and its mask gets none."""
    sets, shape, means, variances = _sets(observations), mean.shape, [], []
    for part in observations.parts:
        own, spread = (x.reshape(1, -1)[:, observations.columns_of(part)] for x in (mean, variance))
        if any(part is x.mask for x in sets):
            own, spread = own * 0, spread * 0 + 1
        elif any(part is x.things for x in sets):
            own, spread = (x.reshape(observations.frames, *part.shape) for x in (own, spread))
            centre = own.mean(1, keepdims=True)
            spread = (spread + ops.square(own - centre)).mean(1, keepdims=True)
            own, spread = (ops.broadcast_to(x, own.shape) for x in (centre, spread))
        means.append(own.reshape(-1))
        variances.append(spread.reshape(-1))
    return ops.concatenate(means, 0).reshape(*shape), ops.concatenate(variances, 0).reshape(*shape)


@functools.lru_cache(maxsize=8)
def _sets(observations: Observations) -> list[_Set]:
    parts = observations.parts
    found = [x for x in parts if len(x.shape) == 2 and x.counts is None]
    if not found or any(len(x.shape) > 2 for x in parts):
        raise UsageError(
            "--network attention needs a Box of shape (things, features), alone or in a Dict or a "
            f"Tuple, and no images; not {shown(observations.space)}"
        )
    return [_Set(things, _mask_of(things, parts)) for things in found]


def _mask_of(things: Part, parts: list[Part]) -> Part | None:
    def fits(part: Part) -> bool:
        space = part.space
        is_box = (
            isinstance(space, spaces.Box) and (space.low == 0).all() and (space.high == 1).all()
        )
        return part.shape == things.shape[:1] and (is_box or isinstance(space, spaces.MultiBinary))

    *folder, name = things.path or ("",)
    for key in (f"{name}_mask", "mask"):
        for part in parts:
            if part.path == (*folder, key) and fits(part):
                return part
    return None
