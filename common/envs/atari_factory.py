"""Atari as an environment: its settings, its lost lives, and the ways to step many games."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from twinrl.backends.state import State
from twinrl.common.core.config import ENV_HELP, Config
from twinrl.common.core.protocols import Envs
from twinrl.common.core.settings import playing, setting
from twinrl.common.envs.atari import DEFAULT_STICKINESS, FRAME_SKIP, STACK, make_atari
from twinrl.common.envs.atari_vector import AtariVectorEnvs
from twinrl.common.envs.factories import RegisteredFactory, Wrappers
from twinrl.common.envs.simulators.running_episode import RunningEpisode
from twinrl.common.envs.simulators.simulator import Outcome, Simulator
from twinrl.errors import UsageError

gym.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

SETTINGS = ("preprocess", "vector_atari")


@dataclass(frozen=True, kw_only=True)
class AtariConfig(Config):
    env: str = setting("BreakoutNoFrameskip-v4", ENV_HELP)
    preprocess: str = setting(
        "standard",
        "Atari frames: 84x84, 42x40 (small), or as imported nnabla weights expect (cropped)",
        choices=("standard", "small", "cropped"),
        on_load="match",
    )
    vector_atari: bool = setting(
        False,
        "step Atari with ale-py's vector environment: faster, but resuming is not exact",
        needs=playing,
    )


def refuse_settings(config: AtariConfig) -> None:
    """For an environment that is not Atari."""
    reason = f"is for Atari frames, which {config.env} does not give"
    if config.preprocess != "standard":
        raise UsageError(f"--preprocess {config.preprocess} {reason}")
    if config.vector_atari:
        raise UsageError(f"--vector-atari {reason}")


class AtariSimulator(Simulator):
    """A lost life is a terminal."""

    def step(self, action: Any) -> Outcome:
        frame, mask, info, reward, terminal, last, score = super().step(action)
        return frame, mask, info, reward, terminal or info.get("life_lost", False), last, score


class AtariEpisode(RunningEpisode):
    """For a game without wrappers. The emulator's state is all there is, so nothing is replayed."""

    def state(self, ask_simulator: bool = True) -> State:
        if not ask_simulator or self._attribute_state():
            return super().state(ask_simulator)
        return self._position() | {"atari": self.simulator.carried.state()["Atari"]}

    def restore(self, state: State) -> tuple[bool, str | None]:
        if "atari" not in state:
            return super().restore(state)
        self.reset(state["seed"])
        self.simulator.carried.load_state({"Atari": state["atari"]})
        self.obs, self.score, self.taken = state["obs"], state["score"], list(state["actions"])
        self.paid = self.score
        return True, None


class AtariFactory(RegisteredFactory):
    simulator_type = AtariSimulator
    presets = ("atari",)
    uses_threads = True

    def __init__(
        self,
        name: str,
        kwargs: Mapping[str, Any],
        wrappers: Wrappers,
        spec: EnvSpec,
        config: AtariConfig,
    ) -> None:
        if config.frame_stack > 1:
            raise UsageError(f"twinrl stacks {STACK} frames of {name} already; drop --frame-stack")
        super().__init__(name, kwargs, wrappers, spec)
        self.is_well_known, self.can_vectorize = not wrappers, False
        self.episode_type = RunningEpisode if wrappers else AtariEpisode
        self.preprocess = config.preprocess

    def _create(self, keywords: dict[str, Any], checked: bool) -> Any:
        return make_atari(self.spec, self._kwargs, self.preprocess, keywords.get("render_mode"))

    def facts(self, env: Any) -> dict[str, Any]:
        return {"frame_skip": FRAME_SKIP, "sticky_actions": env.unwrapped.sticky_probability}

    def own_envs(self, config: Any, draw_seed: Callable[[], int]) -> Envs | None:
        if not config.vector_atari:
            return None
        options = {**self.spec.kwargs, **self._kwargs}
        unfit = config.render or config.workers or self.wrappers or self.preprocess == "cropped"
        if unfit or {"mode", "difficulty"} & set(options):
            raise UsageError(
                "ale-py's vector environment has no --render, --workers, --wrapper, cropped "
                "frames, game mode or difficulty; drop --vector-atari"
            )
        logging.getLogger(__name__).info(
            "--vector-atari cannot save its games, so a resume starts new ones"
        )
        options.setdefault("repeat_action_probability", DEFAULT_STICKINESS)
        cores = min(config.threads or 1, config.num_envs)
        return AtariVectorEnvs(options, self.preprocess, config.num_envs, cores, draw_seed)
