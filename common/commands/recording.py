"""Plays episodes into a Minari dataset, with any noise that is asked for."""

import dataclasses
import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.agents.exploration import greedy_choices, random_legal
from twinrl.common.core import seeding
from twinrl.common.core.actions import Actions, JointActions
from twinrl.common.core.clock import Alarm
from twinrl.common.core.protocols import Recurrent
from twinrl.common.core.secrets import hidden
from twinrl.common.datasets.minari_writing import Writer
from twinrl.common.datasets.recorded_env import ENV_SETTINGS, NORMALIZERS
from twinrl.common.datasets.tape import Tape
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.common.envs.opening import make, running_episode_of
from twinrl.common.envs.simulators.outputs import blaming
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import EPSILON
from twinrl.common.training.episodes import Choose, Evaluation, Player
from twinrl.common.training.progress import showing_evaluation
from twinrl.errors import UsageError

#: At most the episodes of this many seconds are lost to a kill.
SECONDS_BETWEEN_SAVES = 5


class Behaviour(NamedTuple):
    """Who plays."""

    name: str
    #: None plays at random.
    choose: Choose | None
    #: The chance of a random action.
    epsilon: float = 0.0
    #: The size of Gaussian noise on continuous actions, in halves of their range.
    noise: float = 0.0
    #: The part of the policy that remembers, which sees every step even if a random one is taken.
    recurrent: Recurrent | None = None

    def act(self, actions: Actions, obs: Array, mask: Array, rng: np.random.Generator) -> Array:
        if self.choose is None or (self.epsilon and rng.random() < self.epsilon):
            return random_actions(actions, mask, rng)
        chosen = np.array(self.choose(obs, mask, [rng]))
        if self.noise:
            numbers = chosen[:, len(actions.choices) :]
            numbers += self.noise * rng.standard_normal(numbers.shape)
        return chosen


def random_actions(actions: Actions, mask: Array, rng: np.random.Generator) -> Array:
    """Uniform among the legal ones. Without bounds, numbers are standard normal."""
    if actions.kind == "discrete":
        return random_legal(mask, rng)
    shape = len(mask), actions.num_continuous
    numbers = (
        rng.standard_normal(shape) if actions.kind == "unbounded" else rng.uniform(-1, 1, shape)
    )
    if not actions.choices:
        return numbers.astype(np.float32)
    chosen = greedy_choices(rng.random(mask.shape), mask, actions.choices)
    return np.concatenate([chosen, numbers], axis=1, dtype=np.float32)


class Recording:
    """Plays the config's `evaluate_episodes`, each for at most its `evaluate_max_steps`."""

    def __init__(
        self,
        env_spec: EnvironmentSpec,
        config: EnvironmentConfig,
        behaviour: Behaviour,
        name: str,
        append: bool,
    ) -> None:
        if env_spec.traits.width:
            raise UsageError(f"a recording needs one environment, but {env_spec.id} holds several")
        if behaviour.noise and not env_spec.actions.num_continuous:
            raise UsageError(
                f"--noise is for continuous actions, which {env_spec.id} lacks; use --epsilon"
            )
        if env_spec.traits.normalizes and not env_spec.moments:
            raise UsageError(
                f"{env_spec.id} is inside NormalizeObservation, whose statistics would change "
                "during the recording. Leave that wrapper out, or record a run that was trained "
                "with it"
            )
        self._env_spec, self._config, self._behaviour = env_spec, config, behaviour
        own = {"environment": hidden({key: getattr(config, key) for key in ENV_SETTINGS})}
        if env_spec.moments:
            own |= {NORMALIZERS: env_spec.moments, EPSILON: env_spec.traits.facts.get(EPSILON)}
        self.writer = Writer(name, env_spec.traits.spaces, own, append)
        self._masks: list[Array] = []

    def play(self) -> Evaluation:
        env_spec = self._env_spec
        with ExitStack() as stack:
            stack.enter_context(self.writer.writing())
            env = make(env_spec.traits, env_spec.moments, stack)
            self._describe(env)
            self._tape = Tape(env)
            spaces = env_spec.observations, env_spec.actions
            simulator = env_spec.traits.factory.simulator_type(self._tape, *spaces, None)
            if env_spec.moments:
                simulator.switch_normalizers(False)
            self._running, player = (
                running_episode_of(env_spec, env_spec.traits, simulator),
                self._player(),
            )
            with showing_evaluation(player), blaming(env_spec.id, "in recording"):
                return player.side_by_side([self._running])

    def _player(self) -> Player:
        # Added episodes must not repeat the earlier ones, nor any begin as an evaluation's does.
        purpose = f"recording from episode {self.writer.metadata['total_episodes']}"
        seed = seeding.draw_seed(seeding.generator(self._config.seed, purpose))
        seeded = dataclasses.replace(self._config, seed=seed)
        player = Player(self._choose, seeded, self._behaviour.recurrent)
        saving = Alarm(SECONDS_BETWEEN_SAVES, self.writer.save)
        player.watchers += [self._keep_any_episode, saving.ring_if_due]
        return player

    def _describe(self, env: Any) -> None:
        """For those who open the dataset with Minari."""
        metadata, names = self.writer.metadata, self.writer.metadata.get("algorithm_name")
        players = [*(names.split(", ") if names else []), self._behaviour.name]
        metadata["algorithm_name"] = ", ".join(dict.fromkeys(players))
        if env.spec:
            with suppress(TypeError, ValueError):
                metadata["env_spec"] = json.dumps(hidden(json.loads(env.spec.to_json())))

    def _choose(self, obs: Array, mask: Array, rngs: Sequence[np.random.Generator]) -> Array:
        self._masks.append(mask[0])
        return self._behaviour.act(self._env_spec.actions, obs, mask, rngs[0])

    def _keep_any_episode(self) -> None:
        if self._tape.has_ended or len(self._masks) == self._config.evaluate_max_steps:
            legal, actions = [*self._masks, self._running.mask], self._env_spec.actions
            if isinstance(actions, JointActions):
                legal = list(map(actions.as_mask, legal))
            self.writer.add(self._tape.episode(legal))
            self._masks = []
