"""An agent's weights as files: saved with the notes that they need, and loaded."""

import copy
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from twinrl.backends import Network
from twinrl.backends.network import named_weights
from twinrl.common.agents import cloning
from twinrl.common.core.settings import saved_with_weights
from twinrl.common.envs.games.lineup import GAME
from twinrl.common.envs.simulators.normalizers import reward_divisor
from twinrl.common.envs.traits import EPSILON, MASKS
from twinrl.common.learners.learner import Learner
from twinrl.common.learners.plan import Follow
from twinrl.common.nets import bodies
from twinrl.common.nets.normalizer import settle
from twinrl.common.policies.policy import Policy
from twinrl.common.runs.metrics import latest_record
from twinrl.common.runs.migrations import NORMALIZES
from twinrl.common.runs.weights import LATEST, checksum_of, load_weights, read_stamp, save_weights
from twinrl.common.training.source import Source
from twinrl.errors import UsageError

log = logging.getLogger(__name__)


class Weights:
    def __init__(
        self,
        source: Source[Any],
        policy: Policy,
        learner: Learner,
        others: Sequence["Weights"] = (),
    ) -> None:
        """`others` are those of a game's further groups, which go into the same files."""
        self.builder, self.env_spec = learner.builder, learner.builder.env_spec
        self._source, self.policy, self.others = source, policy, others
        self._scaler = learner.reward_scaler
        #: The file that they were loaded from, its checksum and its notes.
        self.loaded_from: str | None = None
        self.loaded_checksum: str | None = None
        self.loaded_notes: dict[str, Any] = {}
        self.loaded_step: int | None = None

    @property
    def _networks(self) -> list[Network]:
        return [x for own in (self, *self.others) for x in own.builder.networks]

    def copy_from(self, other: "Weights") -> None:
        """All but the values themselves."""
        self.loaded_from, self.loaded_checksum = other.loaded_from, other.loaded_checksum
        self.loaded_notes, self.loaded_step = copy.deepcopy(other.loaded_notes), other.loaded_step
        self.env_spec.moments = copy.deepcopy(other.notes()["normalizers"])
        self.env_spec.needs_mask = other.env_spec.needs_mask
        for own, theirs in zip(self.others, other.others, strict=True):
            own.copy_from(theirs)

    def notes(self) -> dict[str, Any]:
        """JSON values that are needed to use the weights, and so are saved with them."""
        self._source.note_moments()
        builder, env_spec, config = self.builder, self.env_spec, self.builder.config
        facts = (env_spec.traits.facts if env_spec.has_traits else {}) | env_spec.stored_facts
        environment = env_spec.encoded.record() | {MASKS: bool(facts.get(MASKS))}
        environment[NORMALIZES] = EPSILON in facts or bool(env_spec.moments.get("obs_rms"))
        if env_spec.game:
            environment[GAME] = env_spec.game.record()
        optional = {
            "offline_networks": [x.name for x in builder.networks] if builder.offline else None,
            "other_groups": [own._own_notes() for own in self.others],
        }
        return {
            "space_encoding": config.space_encoding,
            "settings": {name: getattr(config, name) for name in saved_with_weights(config)},
            "environment": environment,
            "normalizers": env_spec.moments,
            "network_sample": self._network_sample,
            **self._own_notes(),
            **{name: note for name, note in optional.items() if note},
        }

    def _own_notes(self) -> dict[str, Any]:
        return {"needs_mask": self.env_spec.needs_mask, "reward_scale": self._learning_scale()}

    @functools.cached_property
    def _network_sample(self) -> list[float] | None:
        """What tells a network of the user's own from another with the same layers."""
        builder = self.builder
        if builder.body is None or builder.body in bodies.NAMED.values():
            return None
        if builder.tied_by:
            # Made-up weights and inputs could make it raise an error, so only shapes are compared.
            return None
        observations = (builder.view or builder.env_spec).observations
        return bodies.sample_of(builder.body, builder.config, observations, builder.backend)

    def require_same_network(self, notes: Mapping[str, Any]) -> None:
        if not bodies.samples_agree(notes.get("network_sample"), self._network_sample):
            network = self.builder.config.network
            raise UsageError(f"the network {network} does not compute what the weights' own did")

    def _learning_scale(self) -> float | None:
        """What rewards were divided by before they were learnt from, if by anything."""
        if self._scaler and self._scaler.is_fitted:
            return float(self._scaler.scale)
        is_as_loaded = self._scaler or not self.builder.clock.step
        return self.loaded_notes.get("reward_scale") if is_as_loaded else None

    def reward_scale(self) -> float:
        """From the units that values are learnt in to the task's own."""
        if self.env_spec.has_traits and self.env_spec.traits.scales_rewards:
            self._source.note_moments()
        scale = self._learning_scale()
        if (
            self._scaler
            and not scale
            and self.loaded_from
            and "reward_scale" not in self.loaded_notes
        ):
            log.warning(
                "warning: the weights lack their reward scale, so values have unknown units"
            )
        return (scale or 1) * reward_divisor(self.env_spec.moments)

    def save(self, path: Path, metadata: Mapping[str, str]) -> None:
        builder = self.builder
        metadata = {"algorithm": builder.name, "step": str(builder.clock.step), **metadata}
        save_weights(path, self._networks, metadata, self.notes())

    def load(self, file: Path, path: Path, notes: dict[str, Any], kept: tuple[str, ...]) -> None:
        """The user named `file` as `path`. Parameters whose names end as `kept` stay as is."""
        try:
            self.require_same_network(notes)
        except UsageError as error:
            raise UsageError(f"cannot load {path}: {error}") from error
        before = named_weights(self._networks) if kept else {}
        adopt = functools.partial(cloning.adopted, self._networks, self.env_spec.is_discrete)
        is_alike = notes.get("offline_networks") == [network.name for network in self._networks]
        load_weights(
            file, self._networks, None if is_alike or not cloning.is_cloned(notes) else adopt
        )
        if self.builder.normalizer and notes.get("offline_networks") and not self.builder.offline:
            settle(self.builder.normalizer)
        for network in self._networks if kept else ():
            own = {
                k: before[p.name] for k, p in network.parameters.items() if p.name.endswith(kept)
            }
            network.load_state(network.state() | own)
        for weights, own_notes in zip(
            (self, *self.others), (notes, *notes.get("other_groups", ())), strict=True
        ):
            weights._take_own_notes(own_notes)
        self._source.note_new_weights()
        self.loaded_from, self.loaded_checksum = os.path.abspath(path), checksum_of(file)
        self.loaded_step = read_stamp(file).step
        if notes.get("normalizers"):
            self._source.load_moments(notes["normalizers"])
        log.info(f"loaded {origin_of(file)}")
        _warn_if_stale(file)

    def _take_own_notes(self, notes: dict[str, Any]) -> None:
        Follow(self.builder.targets, self.builder.sources).function()
        Follow([*self.builder.anchors], [*self.builder.anchors.values()]).function()
        self.loaded_notes = notes
        self.env_spec.needs_mask |= bool(notes.get("needs_mask"))
        if self._scaler and notes.get("reward_scale"):
            self._scaler.set_scale(notes["reward_scale"])


def origin_of(file: Path) -> str:
    step, score = read_stamp(file)
    if step is None:
        return f"the weights of {file}"
    scored = "" if score is None else f", which scored {score:.6g} then"
    return f"the weights of step {step:,}{scored} ({file})"


def _warn_if_stale(file: Path) -> None:
    """For a run's latest weights."""
    step, logged = read_stamp(file).step, latest_record(file.parent).get("step")
    if file.name == LATEST and step is not None and isinstance(logged, int) and logged > step:
        log.warning(
            f"warning: these are the weights of step {step:,}, but {file.parent} has logged up to "
            f"step {logged:,}. The run was killed, or is still going"
        )
