"""Warns of an environment whose randomness the run's seed does not reach."""

import logging
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from twinrl.common.core.leaves import Space, leaves
from twinrl.common.envs.simulators.layers import is_vec_env, layers_of

log = logging.getLogger(__name__)

T = TypeVar("T")

# A look costs as much as a cheap step, so after the first calls only some are watched.
_ALWAYS_WATCHED, _THEN_EVERY = 1000, 101
_NUMPY = "NumPy's global generator (np.random)"


class ChanceWatch:
    """It warns once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls = 0
        self._warned = False

    def watching(self, function: Callable[..., T], env: Any = None) -> Callable[..., T]:
        """`function` is a method of `env`, or makes an environment."""
        spaces = [] if env is None else _spaces_of(env.unwrapped)

        def watched(*arguments: Any, **keywords: Any) -> T:
            self._calls += 1
            if self._warned or (self._calls > _ALWAYS_WATCHED and self._calls % _THEN_EVERY):
                return function(*arguments, **keywords)
            before = _states(spaces)
            result = function(*arguments, **keywords)
            if is_vec_env(result):
                before[_NUMPY] = _after_a_vec_envs_seed(before[_NUMPY], _states(())[_NUMPY])
            for generator, state in _states(spaces).items():
                if state != before[generator]:
                    self._warn(f"draws from {generator}")
            return result

        return watched

    def leave_to_another(self) -> None:
        """Another process watches a copy of the same environment."""
        self._warned = True

    def inspect(self, env: Any) -> None:
        """Look for generators without a seed, in an environment that has just been given one."""
        for layer in layers_of(env):
            for name, value in vars(layer).items():
                if _seeded_by_the_system(value):
                    self._warn(f"has a generator without a seed, {type(layer).__name__}.{name}")

    def _warn(self, fault: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                f"warning: {self._name} {fault}, so --seed does not decide the run, and it cannot "
                "resume exactly. Call super().reset(seed=seed), and draw from self.np_random. In "
                "a PettingZoo game, make a generator from the seed of reset."
            )


def reset_and_step(
    env: Any, watch: ChanceWatch | None
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    if watch is None:
        return env.reset, env.step
    return watch.watching(env.reset, env), watch.watching(env.step, env)


def _spaces_of(env: Any) -> list[Space]:
    return [
        leaf for space in (env.observation_space, env.action_space) for _, leaf in leaves(space)
    ]


def _states(spaces: Sequence[Space]) -> dict[str, Any]:
    unseeded = [x._np_random for x in spaces if _seeded_by_the_system(x._np_random)]
    return {
        _NUMPY: _comparable(np.random.get_state()),
        "Python's global generator (random)": random.getstate(),
        "a space without a seed (sample)": [rng.bit_generator.state for rng in unseeded if rng],
    }


def _after_a_vec_envs_seed(before: Any, now: Any) -> Any:
    """`make_vec_env` draws one seed, which twinrl replaces. Return `now` if that is all it drew."""
    key, (place, has_normal, normal) = before
    rng = np.random.RandomState()
    rng.set_state(("MT19937", np.frombuffer(key, np.uint32), place, has_normal, normal))
    rng.randint(0, np.iinfo(np.uint32).max, dtype=np.uint32)
    return now if _comparable(rng.get_state()) == now else before


def _comparable(numpy_state: Any) -> Any:
    _, key, *position = numpy_state
    return key.tobytes(), position


def _seeded_by_the_system(value: Any) -> bool:
    """Such a generator has 128 bits of entropy, which nobody types."""
    if not isinstance(value, np.random.Generator):
        return False
    entropy = getattr(value.bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= 2**96
