"""Fits an agent's settings to weights, so that they compute what they did, or refuses them."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrl.common.agents import cloning
from twinrl.common.agents.resolution import Algorithm, resolve
from twinrl.common.core import stored_spaces
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import checked, flag, saved_with_weights
from twinrl.common.core.values import shown
from twinrl.common.envs.games.lineup import Lineup
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import MASKS, Spaces
from twinrl.common.nets import bodies
from twinrl.common.nets.torsos import needs_padding
from twinrl.common.runs import migrations
from twinrl.common.runs.weights import read_notes
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: Settings that give parameters their first values, each with the end of those parameters' names.
STARTS = {"temperature": "temperature/log", "log_std": "spread/log_std", "noisy_sigma": "_sigma"}


@dataclass
class Fitting:
    """An agent's settings. If `fit` changes them, the agent is built again."""

    algorithm: Algorithm
    given: dict[str, Any]
    chosen: Collection[str]
    config: Any
    env_spec: EnvironmentSpec
    has_trained: bool

    def fit(self, file: Path, path: Path) -> dict[str, Any]:
        """Return the notes of `file`, which the user named as `path`."""
        notes, self._path = read_notes(file), path
        try:
            self._take_encoding(migrations.encoding_in(notes))
            notes = migrations.complete_notes(notes, file, self.config, self.chosen)
            if cloning.is_cloned(notes) and not self.algorithm.offline:
                self._take_policy(notes)
            else:
                self._take_settings(notes["settings"])
            self._take_spaces(notes["environment"])
            self._require_same_surroundings(notes["environment"])
        except UsageError as error:
            raise UsageError(f"cannot load {path}: {error}") from error
        return notes

    def _change(self, **settings: Any) -> None:
        self.given = self.given | settings
        self.config, self.env_spec = resolve(self.algorithm, self.given)

    def _take_encoding(self, encoding: int) -> None:
        if encoding == self.config.space_encoding or not self._encoding_matters():
            return
        if self.has_trained or "space_encoding" in self.chosen:
            raise UsageError(f"it needs a new agent with --space-encoding {encoding}")
        self._change(space_encoding=encoding)
        log.warning(
            f"{self._path} has --space-encoding {encoding}, so the agent has been rebuilt with "
            f"that and the preset {self.config.preset}"
        )

    def _encoding_matters(self) -> bool:
        """Whether another `space_encoding` would give other networks, or other actions."""
        config, newest = self.config, Observations(self.env_spec.spaces.observation)
        if newest.has_image_parts or newest.is_colour_stack:
            return True
        own_layers = getattr(config, "convs", None) or getattr(config, "network", None)
        if newest.is_image and not own_layers and needs_padding(newest.spec.resolve()[1:]):
            return True
        chose_the_image_preset = config.preset == "image" and "preset" not in self.chosen
        return chose_the_image_preset or getattr(self.env_spec.actions, "can_be_shifted", False)

    def _take_settings(self, stored: Mapping[str, Any]) -> None:
        """They take the place of a preset's values, but never of the user's own."""
        config = self.config
        needed = {
            name: checked(type(config), name, stored[name])
            for name, rule in saved_with_weights(config).items()
            if name in stored and name not in STARTS
            if rule == "match" or not (name in self.chosen or self.has_trained)
        }
        if not needed.get("convs", getattr(config, "convs", None)):
            needed.pop("pad_convs", None)
        if needed.get("network") and config.network:
            # A function may have moved. What it computes is checked instead.
            del needed["network"]
        changes = {name: x for name, x in needed.items() if x != getattr(config, name)}
        if not changes:
            return
        flags = " ".join(_as_typed(name, value) for name, value in changes.items())
        names_code = changes.get("network") not in (None, *bodies.NAMED)
        if self.has_trained or changes.keys() & self.chosen or names_code:
            raise UsageError(f"it needs a new agent with {flags}")
        self._change(**changes)
        log.info(f"{self._path} was trained with {flags}, so the agent has been rebuilt with that")

    def _take_policy(self, notes: Mapping[str, Any]) -> None:
        self._take_settings(cloning.needed_settings(notes, self.config, self.env_spec))
        wanted = cloning.starting_settings(notes, self.config, self.env_spec)
        changes = {name: x for name, x in wanted.items() if name not in self.chosen}
        if changes and not self.has_trained:
            self._change(**changes)
            flags = " ".join(_as_typed(name, value) for name, value in changes.items())
            log.info(f"to keep the policy of {self._path}, the agent has {flags}")

    def _take_spaces(self, record: Mapping[str, Any]) -> None:
        """A Dict's parts are matched by name, and actions keep the bounds they were learnt in."""
        own, trained = self.env_spec.spaces, Spaces.recorded_in(record)
        game, trained_in = self.env_spec.game, Lineup.recorded_in(record)
        if trained and bool(game) != bool(trained_in):
            raise UsageError(f"only one of it and {self.env_spec.id} is for a game")
        if game and trained_in:
            if difference := game.difference_from(trained_in):
                raise UsageError(f"{self.env_spec.id} {difference} as in training")
            return
        if trained is None:
            if difference := own.difference_from(record, self.env_spec.id):
                raise UsageError(difference)
            return
        if trained.encodes_like(self.env_spec.encoded):
            return
        needed = Spaces(
            stored_spaces.observations_for(trained.observation, own.observation),
            stored_spaces.actions_for(trained.action, own.action),
        )
        if needed.encodes_like(self.env_spec.encoded):
            return
        if self.has_trained:
            spaces = " and ".join(map(shown, trained))
            raise UsageError(f"it was trained for the spaces {spaces}, and so needs a new agent")
        self._change()
        self.env_spec.encode_as(needed)
        if stored_spaces.difference(needed.action, own.action, for_actions=True):
            log.warning(
                f"the actions stay within {shown(needed.action)}, as in {self._path}. For all of "
                f"{shown(own.action)}, train those weights with --env"
            )

    def _require_same_surroundings(self, record: Mapping[str, Any]) -> None:
        """A stored run's environment is checked when it is first needed."""
        if not self.env_spec.has_traits:
            return
        traits = self.env_spec.traits
        if record.get(MASKS):
            traits.require_masks()
        normalized = record.get(migrations.NORMALIZES, traits.normalizes)
        if normalized != traits.normalizes:
            raise UsageError(
                f"it was trained {'with' if normalized else 'without'} NormalizeObservation, "
                f"unlike {self.env_spec.id}"
            )

    def chosen_starts(self, stored: Mapping[str, Any]) -> tuple[str, ...]:
        """How the names end of the parameters that keep the first values that the user gave."""
        config, endings = self.config, []
        for name in STARTS.keys() & self.chosen if not self.has_trained else ():
            value = getattr(config, name)
            # Repeating the flags that the weights were trained with only says which agent they fit.
            is_repeated = value == stored.get(name) and value != getattr(type(config), name)
            if not is_repeated or not getattr(config, f"learn_{name}", True):
                endings.append(STARTS[name])
        return tuple(endings)


def _as_typed(name: str, value: Any) -> str:
    if value is None:
        return f"no {flag(name)}"
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return " ".join([flag(name), *map(str, value if isinstance(value, tuple) else [value])])
