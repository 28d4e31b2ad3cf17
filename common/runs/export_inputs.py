"""What an exported policy takes, and how its graph encodes that."""

import itertools
from collections.abc import Mapping

import numpy as np

from twinrl.backends import Spec, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, leaves, subscripts
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import shown
from twinrl.errors import UsageError

MASK, STATE = "mask", "state"


class Inputs:
    """One `obs` as the network sees it, or if `as_given` each part as the environment gives it.

    A `mask` and a recurrent policy's `state` come after those.
    """

    def __init__(self, observations: Observations, space: Space, as_given: bool) -> None:
        """`space` is the environment's, whose parts the networks may have in another order."""
        self.observations, self._as_given = observations, as_given
        order = [tuple(map(str, path)) for path, _ in leaves(space)]
        self._parts = sorted(observations.parts, key=lambda x: order.index(tuple(map(str, x.path))))
        self._is_joined = bool(observations.parts[0].path)
        #: The mean and the deviation of a NormalizeObservation, whose input is taken.
        self.normalizer: tuple[Array, Array] | None = None
        self.specs: dict[str, Spec] = {}
        self.meanings: dict[str, str] = {}
        frames = f", in {observations.frames} frames, oldest first" * (observations.frames > 1)
        if not as_given:
            layout = "channels first" if observations.is_image else "as gymnasium flattens them"
            self.add("obs", observations.spec, f"observations of {shown(space)}, {layout}{frames}")
            return
        for part in self._parts:
            meaning = f"observation{subscripts(part.path)}, of {shown(part.space)}{frames}"
            self.add(name_of(part), self._spec_of(part), meaning)

    def add(self, name: str, spec: Spec, meaning: str) -> None:
        if name in self.specs:
            raise UsageError("two parts of the observation would have the same input name")
        self.specs[name], self.meanings[name] = spec, meaning

    def _spec_of(self, part: Part) -> Spec:
        frames = self.observations.frames
        dtype = "uint8" if part.is_bytes else "float32" if part.counts is None else "int64"
        return Spec((frames, *part.shape) if frames > 1 else part.shape, dtype)

    def encode(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Do in the graph what `Observations.encode` does on the host, scaling included."""
        obs = self._from_parts(inputs) if self._as_given else self._from_flat(inputs["obs"])
        if not self.normalizer:
            return obs
        encode, with_frames = self.observations.encode, self.observations.with_frames
        mean, deviation = (with_frames(encode(x)[None]) for x in self.normalizer)
        return (obs - mean) * (1 / deviation)

    def _from_parts(self, inputs: Mapping[str, Tensor]) -> Tensor:
        first, *_ = parts = self.observations.parts
        if self._is_joined or first.counts is not None:
            return ops.concatenate([_encoded(part, inputs[name_of(part)]) for part in parts], 1)
        obs = inputs["obs"]
        return first.image.channels_first(obs) if first.image else obs.reshape(obs.shape[0], -1)

    def _from_flat(self, obs: Tensor) -> Tensor:
        parts, frames = self.observations.parts, self.observations.frames
        if self._parts != parts:
            ends = np.cumsum([part.size * frames for part in self._parts]).tolist()
            own = zip(self._parts, itertools.pairwise([0, *ends]), strict=True)
            columns = {part: obs[:, start:end] for part, (start, end) in own}
            obs = ops.concatenate([columns[part] for part in parts], 1)
        if not self._is_joined or all(part.top == 1 for part in parts):
            return obs
        sizes = [part.size * frames for part in parts]
        return obs * np.repeat([1 / part.top for part in parts], sizes)[None]


def name_of(part: Part) -> str:
    return "/".join(["obs", *map(str, part.path)])


def _encoded(part: Part, x: Tensor) -> Tensor:
    batch = x.shape[0]
    if part.counts is None:
        flat = x.to_float().reshape(batch, -1)
        return flat if part.top == 1 else flat * (1 / part.top)
    # Each output compares its own entry of the input with the value for which it stands.
    entries = x.to_float().reshape(batch, -1, len(part.counts))
    one_hots = [
        ops.equal(entries[:, :, i : i + 1], start + np.arange(count)[None, None]).to_float()
        for i, (start, count) in enumerate(zip(part.lowest, part.counts, strict=True))
    ]
    return ops.concatenate(one_hots, axis=2).reshape(batch, -1)
