"""Writes a policy, or its weights, for use without twinrl."""

import copy
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends import Function, Network, Spec, Tensor
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.registry import graph_writer
from twinrl.backends.tensor import Array
from twinrl.common.agents.weights import Weights
from twinrl.common.core import masks
from twinrl.common.core.actions import NO_BOUND, is_continuous
from twinrl.common.core.leaves import Space, put_together, take_apart
from twinrl.common.core.writing import replacing
from twinrl.common.envs.simulators.normalizers import affine
from twinrl.common.envs.traits import EPSILON
from twinrl.common.policies.policy import BEST
from twinrl.common.runs.export_actions import action_meanings, best_actions, choices_of
from twinrl.common.runs.export_inputs import MASK, STATE, Inputs, name_of
from twinrl.common.runs.files import NOTES
from twinrl.errors import UsageError

FORMATS = {"onnx": ".onnx", "torch": ".pt2", "nnp": ".nnp", "nnb": ".nnb", "h5": ".h5"}
NEXT_STATE = "next_state"
_MEANINGS = {
    "q_values": "each action's value; take the highest of the legal ones",
    "logits": "a logit for each option of each choice; take each choice's highest legal one",
    "action": "the continuous action, flat, in the environment's units",
    "logits_and_action": "a logit for each option of each choice, and then the continuous parts",
    NEXT_STATE: f"the {STATE} of the next step",
}
#: An export is compared with its agent on this many observations.
_CHECKS = 16


def format_of(path: Path, given: str | None) -> str:
    if given is None:
        by_suffix = {suffix: name for name, suffix in FORMATS.items()}
        if path.suffix.lower() not in by_suffix:
            raise UsageError(f"name a format, or end {path} in one of {', '.join(by_suffix)}")
        return by_suffix[path.suffix.lower()]
    if given not in FORMATS:
        raise UsageError(f"unknown format {given!r}; choose one of {', '.join(FORMATS)}")
    return given


class Export:
    def __init__(self, weights: Weights, file_format: str, named: bool, actions: bool) -> None:
        """With `actions`, it returns what `act` does, and not the network's outputs."""
        self.env_spec, self._weights, self._builder = weights.env_spec, weights, weights.builder
        self._format, self._gives_actions = file_format, actions
        env_spec, view = self.env_spec, self._builder.view
        observations, space = (view or env_spec).observations, env_spec.spaces.observation
        if file_format == "h5" and (named or actions):
            flag = "--named-inputs" if named else "--actions"
            raise UsageError(f"h5 holds only weights, so it has no {flag}")
        if named and not observations.parts[0].path:
            raise UsageError("--named-inputs is for the parts of a Dict or a Tuple observation")
        if actions and env_spec.game and not getattr(self._builder.config, "evaluate_greedy", True):
            raise UsageError(
                f"--actions would play one fixed action in {env_spec.id}, where the policy must be "
                "mixed. Export its logits without that flag, and sample them"
            )
        self.inputs = Inputs(
            observations, view.without_keys(space) if view else space, named or actions
        )
        self._flags = sum(choices_of(env_spec.actions)) if actions and env_spec.needs_mask else 0
        #: The input that holds the mask, if the actions need one.
        self._mask_input = self._add_mask() if self._flags else None
        if width := weights.policy.initial_state(1).shape[1]:
            meaning = f"zeros as an episode begins, and then the last {NEXT_STATE}"
            self.inputs.add(STATE, Spec((width,)), meaning)

    def _add_mask(self) -> str:
        key = masks.key_in_observations(*self.env_spec.spaces)
        for part in self.inputs.observations.parts:
            if key and part.path == (key,) and math.prod(part.shape) == self._flags:
                return name_of(part)
        meaning = "for each option of each choice, whether it is legal"
        self.inputs.add(MASK, Spec((self._flags,), "bool"), meaning)
        return MASK

    def write(self, path: Path, origin: Mapping[str, Any]) -> None:
        """`origin` says which run it is from."""
        notes = self._weights.notes()
        if self._format == "h5":
            return self._write_h5(path, notes)
        self._take_normalizer()
        graph = portable_graph(self._builder.backend, self._outputs, self.inputs.specs)
        meanings = _MEANINGS | (
            action_meanings(self.env_spec.actions.space) if self._gives_actions else {}
        )
        metadata = {
            NOTES: notes,
            "twinrl_inputs": self.inputs.meanings,
            "twinrl_outputs": {
                name: meanings.get(name, "the policy's own") for name in graph.outputs
            },
            "twinrl_run": origin,
        }
        write = graph_writer(self._format, {key: json.dumps(x) for key, x in metadata.items()})
        with replacing(path) as partial:
            write(graph, partial)
            if self._gives_actions:
                self._require_agreement(partial)

    def _write_h5(self, path: Path, notes: Mapping[str, Any]) -> None:
        from twinrl.common.runs.nnabla_h5 import write_h5

        groups = self._weights, *self._weights.others
        with replacing(path) as partial:
            write_h5(
                partial, [x for own in groups for x in own.builder.parts.of_type(Network)], notes
            )

    def _take_normalizer(self) -> None:
        env_spec = self.env_spec
        if env_spec.moments.get("obs_rms"):
            if (epsilon := env_spec.fact(EPSILON)) is None:
                raise UsageError(
                    "an export can hold NormalizeObservation only if no wrapper outside it "
                    f"changes the observations of {env_spec.id}. Train with --normalize-obs"
                )
            self.inputs.normalizer = affine(env_spec.moments, epsilon)

    def _outputs(self, /, **given: Tensor) -> dict[str, Tensor]:
        view, recurrence, carried = self._builder.view, self._builder.recurrence, {}
        obs = self.inputs.encode(given)
        if view:
            obs = view.widen(obs)
        if recurrence:
            obs, carried[NEXT_STATE] = recurrence.traced_step(obs, given[STATE])
        elif STATE in given:
            raise UsageError("a policy with a state of its own cannot be exported")
        outputs = self._weights.policy.export(obs)
        if self._gives_actions:
            mask = None
            if self._mask_input:
                # Of stacked frames, the last one's.
                frames = given[self._mask_input].to_float().reshape(obs.shape[0], -1)
                mask = frames[:, -self._flags :]
            outputs = best_actions(outputs, self.env_spec.actions, mask)
        elif "q_values" in outputs and (scale := self._weights.reward_scale()) != 1:
            outputs["q_values"] *= scale
        return outputs | carried

    def _require_agreement(self, file: Path) -> None:
        given = self._random_inputs()
        expected, found = self._live_outputs(given), self._run(file, given)
        differs = np.zeros(_CHECKS, bool)
        for own, theirs in zip(expected, found, strict=True):
            tolerance = 1e-3 * (1 + abs(own).max()) if own.dtype.kind == "f" else 0
            differs |= ~(abs(theirs - own) <= tolerance).reshape(_CHECKS, -1).all(axis=1)
        # Rounding may settle one tie the other way.
        if differs.sum() > 1:
            raise UsageError(
                f"nothing was written, since the export and {self._builder.name} act differently "
                f"on {differs.sum()} of {_CHECKS} observations. A policy whose act does more than "
                "take the best of its export cannot have --actions"
            )

    def _random_inputs(self) -> dict[str, Array]:
        rng, given = np.random.default_rng(0), {}
        parts = {name_of(part): part.space for part in self.inputs.observations.parts}
        for name, spec in self.inputs.specs.items():
            shape = _CHECKS, *spec.resolve()
            values: Array
            if name == self._mask_input:
                values = rng.random(shape) < 0.6
            elif name == STATE:
                values = rng.uniform(-1, 1, shape)
            else:
                values = _samples(parts[name], _CHECKS * self.inputs.observations.frames)
            given[name] = values.reshape(shape).astype(spec.dtype)
        return given

    def _live_outputs(self, given: Mapping[str, Array]) -> list[Array]:
        """By the same steps as `act`."""
        observations, actions = self.inputs.observations, self.env_spec.actions
        policy, view = self._weights.policy, self._builder.view
        seen = put_together(observations.space, (given[name_of(x)] for x in observations.parts))
        if self.inputs.normalizer:
            seen = (seen - self.inputs.normalizer[0]) / self.inputs.normalizer[1]
        obs, _ = observations.encode_batch(seen)
        flags: Any = [None] * _CHECKS
        if self._mask_input:
            flags = given[self._mask_input].reshape(_CHECKS, -1)[:, -self._flags :]
        mask = np.array([actions.legal(row) for row in flags])
        before = given.get(STATE, policy.initial_state(_CHECKS))
        chosen, after, _ = policy.act(view.widen(obs) if view else obs, mask, before, BEST)
        parts = take_apart(actions.space, actions.decode_batch(chosen), "an action")
        return [*parts, after] if STATE in given else parts

    def _run(self, file: Path, given: Mapping[str, Array]) -> list[Array]:
        """The file itself if it is ONNX, and else the graph that it was written from."""
        if self._format == "onnx":
            from twinrl.backends.export import onnx

            return onnx.run(file, given)
        specs = {name: spec.batched(_CHECKS) for name, spec in self.inputs.specs.items()}
        return list(Function(self._builder.backend, self._outputs, specs)(**given).values())


def _samples(leaf: Space, count: int) -> Array:
    if is_continuous(leaf):
        # Gymnasium would take float32's largest number for a bound, and sample up to it.
        low = np.where(leaf.low > -NO_BOUND, leaf.low, -np.inf)
        leaf = spaces.Box(low, np.where(leaf.high < NO_BOUND, leaf.high, np.inf), dtype=np.float64)
    own = copy.deepcopy(leaf)
    own.seed(0)
    return np.array([own.sample() for _ in range(count)])
