"""An agent's weights as files: saved with the notes that they need, or exported."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinrl.backends import Network
from twinrl.common.agents.building import Building
from twinrl.common.core.clock import Clock
from twinrl.common.core.settings import saved_with_weights
from twinrl.common.envs.simulators.normalizers import affine, reward_divisor
from twinrl.common.envs.traits import EPSILON, MASKS
from twinrl.common.nets import bodies
from twinrl.common.runs.export import export
from twinrl.common.runs.migrations import NORMALIZES
from twinrl.common.runs.weights import holds_weights_of, load_weights, save_weights
from twinrl.common.training.collector import Collector
from twinrl.common.training.remote import RemoteCollector
from twinrl.errors import UsageError


class Saving(Building):
    """The part of `Agent` that writes and reads its weights."""

    clock: Clock
    collector: Collector | RemoteCollector
    loaded_notes: dict[str, Any]

    @property
    def step(self) -> int:
        """Environment steps taken in training so far."""
        return self.clock.step

    def weight_notes(self) -> dict[str, Any]:
        """JSON values that are needed to use the weights, and so are saved with them."""
        self.collector.note_moments()
        env_spec, config = self.env_spec, self.config
        facts = (env_spec.traits.facts if env_spec.has_traits else {}) | env_spec.stored_facts
        environment = env_spec.encoded.record() | {MASKS: bool(facts.get(MASKS))}
        environment[NORMALIZES] = EPSILON in facts or bool(env_spec.moments.get("obs_rms"))
        return {
            "space_encoding": config.space_encoding,
            "settings": {name: getattr(config, name) for name in saved_with_weights(config)},
            "environment": environment,
            "needs_mask": env_spec.needs_mask,
            "normalizers": env_spec.moments,
            "reward_scale": self.learning_scale(),
            "network_sample": self.network_sample,
        }

    @functools.cached_property
    def network_sample(self) -> list[float] | None:
        """What tells a network of the user's own from another with the same layers."""
        config: Any = self.config
        body = self.body(getattr(config, "network", None))
        if body is None or body in bodies.NAMED.values():
            return None
        return bodies.sample_of(body, config, self.env_spec.observations, self.backend)

    def learning_scale(self) -> float | None:
        """What rewards were divided by before they were learnt from, if by anything."""
        return None if self.step else self.loaded_notes.get("reward_scale")

    def reward_scale(self) -> float:
        if self.env_spec.has_traits and self.env_spec.traits.scales_rewards:
            self.collector.note_moments()
        return (self.learning_scale() or 1) * reward_divisor(self.env_spec.moments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights to `path`, as a safetensors file that either backend can load."""
        self.save_with(Path(path), {})

    def save_with(self, path: Path, metadata: Mapping[str, str]) -> None:
        metadata = {"algorithm": self.name, "step": str(self.step), **metadata}
        save_weights(path, self.networks, metadata, self.weight_notes())

    def has_weights_of(self, file: Path) -> bool:
        return holds_weights_of(file, self.networks)

    def take_weights(self, file: Path, notes: Mapping[str, Any]) -> None:
        load_weights(file, self.networks)

    def export(
        self, path: str | os.PathLike[str], format: str, *, named_inputs: bool = False
    ) -> None:
        """Write the policy as a file that needs no twinrl.

        Args:
            path: The file to write.
            format: "onnx", "torch", "nnp" or "nnb"; or "h5" for the weights alone.
            named_inputs: Whether each part of a Dict or Tuple observation is an input of its own.
        """
        notes, inputs = self.weight_notes(), self.export_inputs(named_inputs)
        if self.env_spec.moments.get("obs_rms") and format != "h5":
            if (epsilon := self.env_spec.fact(EPSILON)) is None:
                raise UsageError(
                    "an export can hold NormalizeObservation only if no wrapper outside it "
                    f"changes the observations of {self.env_spec.id}. Train with --normalize-obs"
                )
            inputs.normalize(*affine(self.env_spec.moments, epsilon))
        export(Path(path), format, self._whole_policy, inputs, self.parts(Network), notes)
