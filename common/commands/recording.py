"""Plays episodes into a Minari dataset, with any noise that is asked for."""

import dataclasses
import json
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import seeding
from twinrl.common.core.actions import Actions, JointActions, random_actions
from twinrl.common.core.clock import Alarm
from twinrl.common.core.secrets import hidden
from twinrl.common.datasets.minari_folder import require_minari
from twinrl.common.datasets.recorded_env import ENV_SETTINGS, NORMALIZERS
from twinrl.common.datasets.tape import Tape
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.common.envs.opening import make, running_episode_of
from twinrl.common.envs.simulators.outputs import blaming
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.envs.traits import EPSILON
from twinrl.common.policies.policy import BEST, Decision, Mode, Policy
from twinrl.common.training.evaluator import Evaluation, Evaluator
from twinrl.common.training.progress import showing_evaluation
from twinrl.errors import UsageError

#: At most the episodes of this many seconds are lost to a kill.
SECONDS_BETWEEN_SAVES = 5


@dataclasses.dataclass
class Behaviour(Policy):
    """Who plays, one row at a time."""

    name: str
    actions: Actions
    #: None plays at random.
    policy: Policy | None
    #: Whether the policy is sampled, and not played as in evaluations.
    samples: bool = False
    #: The chance of a random action.
    epsilon: float = 0.0
    #: The size of Gaussian noise on continuous actions, in halves of their range.
    noise: float = 0.0
    #: Those that it has been given, until they are taken.
    masks: list[Array] = dataclasses.field(default_factory=list)

    def initial_state(self, count: int) -> Array:
        return self.policy.initial_state(count) if self.policy else super().initial_state(count)

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        self.masks.append(mask[0])
        (rng,) = mode.rngs
        if self.policy is None or (self.epsilon and rng.random() < self.epsilon):
            # A memory sees every step, whoever takes it.
            after = (
                self.policy.act(obs, mask, state, BEST).state
                if self.policy and state.size
                else state
            )
            return Decision(random_actions(self.actions, mask, rng), after)
        action, after, _ = self.policy.act(
            obs, mask, state, Mode("sample", [rng]) if self.samples else mode
        )
        chosen = np.array(action)
        if self.noise:
            numbers = chosen[:, len(self.actions.choices) :]
            numbers += self.noise * rng.standard_normal(numbers.shape)
        return Decision(chosen, after)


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
        if env_spec.game:
            raise UsageError(f"a recording holds one player's steps, but {env_spec.id} is a game")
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
        require_minari()
        from twinrl.common.datasets.minari_writing import Writer

        self.writer = Writer(name, env_spec.traits.spaces, own, append)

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
            self._running, evaluator = (
                running_episode_of(env_spec, env_spec.traits, simulator),
                self._evaluator(),
            )
            with showing_evaluation(evaluator), blaming(env_spec.id, "in recording"):
                return evaluator.side_by_side([self._running])

    def _evaluator(self) -> Evaluator:
        # Added episodes must not repeat the earlier ones, nor any begin as an evaluation's does.
        purpose = f"recording from episode {self.writer.metadata['total_episodes']}"
        seed = seeding.draw_seed(seeding.generator(self._config.seed, purpose))
        seeded = dataclasses.replace(self._config, seed=seed)
        evaluator = Evaluator(self._behaviour, seeded)
        saving = Alarm(SECONDS_BETWEEN_SAVES, self.writer.save)
        evaluator.watchers += [self._keep_any_episode, saving.ring_if_due]
        return evaluator

    def _describe(self, env: Any) -> None:
        """For those who open the dataset with Minari."""
        metadata, names = self.writer.metadata, self.writer.metadata.get("algorithm_name")
        players = [*(names.split(", ") if names else []), self._behaviour.name]
        metadata["algorithm_name"] = ", ".join(dict.fromkeys(players))
        if env.spec:
            with suppress(TypeError, ValueError):
                metadata["env_spec"] = json.dumps(hidden(json.loads(env.spec.to_json())))

    def _keep_any_episode(self) -> None:
        if self._tape.has_ended or len(self._behaviour.masks) == self._config.evaluate_max_steps:
            legal, actions = [*self._behaviour.masks, self._running.mask], self._env_spec.actions
            if isinstance(actions, JointActions):
                legal = list(map(actions.as_mask, legal))
            self.writer.add(self._tape.episode(legal))
            self._behaviour.masks = []
