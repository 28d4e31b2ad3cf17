"""Writes a policy, or its weights, for use without twinrl."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from twinrl.backends import Network, Spec, Tensor, ops
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.registry import GRAPH_FORMATS, graph_writer
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, leaves
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.observations import Observations
from twinrl.common.core.writing import replacing
from twinrl.common.runs.files import NOTES
from twinrl.errors import UsageError

FORMATS = (*GRAPH_FORMATS, "h5")


class Inputs:
    """What an exported policy takes: one `obs`, or if `named` each part as the space has it.

    A recurrent policy takes its `state` after those.
    """

    def __init__(
        self, observations: Observations, space: Space, named: bool, state_width: int = 0
    ) -> None:
        """`space` is the environment's, whose parts the networks may have in another order."""
        self._observations, self._named = observations, named
        order = [tuple(map(str, path)) for path, _ in leaves(space)]
        self._parts = sorted(observations.parts, key=lambda x: order.index(tuple(map(str, x.path))))
        self._normalizer: tuple[Array, Array] | None = None
        self._is_joined = bool(observations.parts[0].path)
        self.specs = {"obs": observations.spec}
        if named and not self._is_joined:
            raise UsageError("--named-inputs is for the parts of a Dict or a Tuple observation")
        if named:
            self.specs = {_name_of(part): self._spec_of(part) for part in self._parts}
            if len(self.specs) < len(observations.parts):
                raise UsageError("two parts of the observation would have the same input name")
        if state_width:
            self.specs["state"] = Spec((state_width,))

    def _spec_of(self, part: Part) -> Spec:
        frames = self._observations.frames
        dtype = "uint8" if part.is_bytes else "float32" if part.counts is None else "int64"
        return Spec((frames, *part.shape) if frames > 1 else part.shape, dtype)

    def normalize(self, mean: Array, deviation: Array) -> None:
        """Take the observations from inside a NormalizeObservation."""
        mean, deviation = (
            self._observations.with_frames(self._observations.encode(x)[None])
            for x in (mean, deviation)
        )
        self._normalizer = mean, 1 / deviation

    def encode(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Do in the graph what `Observations.encode` does on the host, scaling included."""
        parts = self._observations.parts
        if self._named:
            return ops.concatenate([_encoded(part, inputs[_name_of(part)]) for part in parts], 1)
        obs, frames = inputs["obs"], self._observations.frames
        if self._normalizer:
            return (obs - self._normalizer[0]) * self._normalizer[1]
        if self._parts != parts:
            ends = np.cumsum([part.size * frames for part in self._parts]).tolist()
            own = zip(self._parts, itertools.pairwise([0, *ends]), strict=True)
            columns = {part: obs[:, start:end] for part, (start, end) in own}
            obs = ops.concatenate([columns[part] for part in parts], 1)
        if not self._is_joined or all(part.top == 1 for part in parts):
            return obs
        sizes = [part.size * frames for part in parts]
        return obs * np.repeat([1 / part.top for part in parts], sizes)[None]


def _name_of(part: Part) -> str:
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


def export(
    path: Path,
    file_format: str,
    policy: Callable[..., Mapping[str, Tensor]],
    inputs: Inputs,
    networks: Sequence[Network],
    notes: Mapping[str, Any],
) -> None:
    """`notes` go with weights, as they do in a safetensors file."""
    if file_format not in FORMATS:
        raise UsageError(f"unknown format {file_format!r}; choose one of {', '.join(FORMATS)}")
    if file_format == "h5" and "obs" not in inputs.specs:
        raise UsageError("h5 holds only weights, so it has no --named-inputs")

    def on_inputs(**given: Tensor) -> Mapping[str, Tensor]:
        state = [given["state"]] if "state" in given else []
        return policy(inputs.encode(given), *state)

    with replacing(path) as partial:
        if file_format == "h5":
            from twinrl.common.runs.nnabla_h5 import write_h5

            write_h5(partial, networks, notes)
        else:
            graph = portable_graph(networks[0].backend, on_inputs, inputs.specs)
            graph_writer(file_format, {NOTES: json.dumps(notes)})(graph, partial)
