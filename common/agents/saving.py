"""An agent's weights as files: saved with the notes that they need, or exported."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinrl.backends import Network
from twinrl.common.agents.building import Building
from twinrl.common.core.clock import Clock
from twinrl.common.runs.export import export
from twinrl.common.runs.weights import holds_weights_of, load_weights, save_weights
from twinrl.common.training.collector import Collector
from twinrl.common.training.remote import RemoteCollector

log = logging.getLogger(__name__)


class Saving(Building):
    """The part of `Agent` that writes and reads its weights."""

    clock: Clock
    collector: Collector | RemoteCollector

    @property
    def step(self) -> int:
        """Environment steps taken in training so far."""
        return self.clock.step

    def weight_notes(self) -> dict[str, Any]:
        """JSON values that are needed to use the weights, and so are saved with them."""
        self.collector.note_moments()
        notes = {"space_encoding": self.config.space_encoding, "normalizers": self.task.moments}
        return notes | self.network_settings()

    def network_settings(self) -> dict[str, Any]:
        """Settings that go with the weights, which would not fit or mean the same without them."""
        return {}

    def settings_of_weights(self, notes: Mapping[str, Any]) -> dict[str, Any]:
        """The values of those settings that a file with these notes was trained with."""
        return {name: notes[name] for name in self.network_settings() if name in notes}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights to `path`, as a safetensors file that either backend can load."""
        self.save_with(Path(path), {})

    def save_with(self, path: Path, metadata: Mapping[str, str]) -> None:
        metadata = {"algorithm": self.name, "step": str(self.step), **metadata}
        save_weights(path, self._networks, metadata, self.weight_notes())

    def has_weights_of(self, file: Path) -> bool:
        return holds_weights_of(file, self._networks)

    def take_weights(self, file: Path, notes: Mapping[str, Any]) -> None:
        load_weights(file, self._networks)

    def export(
        self, path: str | os.PathLike[str], format: str, *, named_inputs: bool = False
    ) -> None:
        """Write the policy as a file that needs no twinrl.

        Args:
            path: The file to write.
            format: "onnx", "torch", "nnp" or "nnb"; or "h5" for the weights alone.
            named_inputs: Whether each part of a Dict or Tuple observation is an input of its own.
        """
        inputs, notes = self.export_inputs(named_inputs), self.weight_notes()
        export(Path(path), format, self._whole_policy, inputs, self.parts(Network), notes)
        if self.task.moments.get("obs_rms"):
            log.warning(
                f"warning: NormalizeObservation is part of {self.task.id}, and not of {path}. "
                "That therefore takes observations that have been normalised already"
            )
