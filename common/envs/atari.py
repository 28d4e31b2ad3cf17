"""Atari as DQN sees it, driving the emulator frame by frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from ale_py import Action, ALEState

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.errors import UsageError

FRAME_SKIP = 4
STACK = 4
#: A frame's height and width. The small one divides the screen evenly, which OpenCV does faster.
SIZES = {"standard": (84, 84), "cropped": (84, 84), "small": (42, 40)}
MAX_NOOPS = 30
MAX_FRAMES = 108_000
DEFAULT_STICKINESS = 0.25


class Atari(gym.Env[Array, int]):
    """One episode is one whole game with its raw score. `info["life_lost"]` marks lost lives.

    Observations are the last four grey frames, padded with zeros: oldest first, or newest
    first if cropped. In games that have a FIRE action the button is held, together with the
    chosen move, for the first step of each life, since some games wait for it.
    """

    def __init__(
        self,
        ale: Any,
        actions: Sequence[Action],
        sticky_probability: float = 0.0,
        max_noops: int = MAX_NOOPS,
        frame_skip: int = FRAME_SKIP,
        preprocess: str = "standard",
        render_mode: str | None = None,
    ) -> None:
        self.ale = ale
        self.actions = list(actions)
        self.sticky_probability = sticky_probability
        self.max_noops = max_noops
        self.frame_skip = frame_skip
        self.cropped = preprocess == "cropped"
        self._preprocess, self._size = preprocess, SIZES[preprocess]
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 60 // frame_skip}
        self.observation_space = gym.spaces.Box(0, 255, (STACK, *self._size), np.uint8)
        self.action_space = gym.spaces.Discrete(len(self.actions))  # type: ignore[assignment]
        self._grab = ale.getScreenRGB if self.cropped else ale.getScreenGrayscale
        shape = (*ale.getScreenDims(), 3) if self.cropped else ale.getScreenDims()
        self._screens = [np.zeros(shape, np.uint8) for _ in range(2)]
        self._stack = np.zeros((STACK, *self._size), np.uint8)
        self._held = Action.NOOP
        self._lives = 0
        self._new_life = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._start_game()
        for _ in range(self.np_random.integers(1, self.max_noops + 1) if self.max_noops else 0):
            self._emulate(Action.NOOP)
            if self.ale.game_over():
                self._start_game()
        self._lives = self.ale.lives()
        self._new_life = True
        self._stack = np.zeros_like(self._stack)
        return self._observe(), {"lives": self._lives}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        chosen = self.actions[action]
        if self._new_life and Action.FIRE in self.actions:
            chosen = with_fire(chosen)
        reward = 0.0
        for _ in range(self.frame_skip):
            if not self.sticky_probability or self.np_random.random() >= self.sticky_probability:
                self._held = chosen
            reward += self._emulate(self._held)
            if self.ale.game_over():
                break
        lives = self.ale.lives()
        # Some games show no lives for a few frames before they end; that is one terminal, not two.
        self._new_life = 0 < lives < self._lives
        self._lives = lives
        info = {"lives": lives, "life_lost": self._new_life}
        terminated = self.ale.game_over(with_truncation=False)
        return self._observe(), reward, terminated, self.ale.game_truncated(), info

    def render(self) -> Any:
        return self.ale.getScreenRGB() if self.render_mode == "rgb_array" else None

    def state_dict(self) -> State:
        # The emulator does not restore its screen, so the pictures are kept beside it.
        return {
            "emulator": np.frombuffer(self.ale.cloneState(include_rng=True).serialize(), np.uint8),
            "screens": np.stack(self._screens),
            "stack": self._stack,
            "held": self._held.name,
            "lives": self._lives,
            "new_life": self._new_life,
            "generator": dict(self.np_random.bit_generator.state),
        }

    def load_state_dict(self, state: State) -> None:
        self.ale.restoreState(ALEState(state["emulator"].tobytes()))
        self._screens = list(state["screens"].copy())
        self._stack = state["stack"]
        self._held = getattr(Action, state["held"])
        self._lives, self._new_life = state["lives"], state["new_life"]
        self.np_random.bit_generator.state = state["generator"]

    def _start_game(self) -> None:
        self.ale.reset_game()
        self._held = Action.NOOP
        for screen in self._screens:
            self._grab(screen)

    def _emulate(self, action: Action) -> float:
        reward: float = self.ale.act(action)
        self._screens.reverse()
        self._grab(self._screens[-1])
        return reward

    def _observe(self) -> Array:
        # Games flicker their sprites, so each observation pools two frames.
        self._stack = with_screen(self._stack, np.maximum(*self._screens), self._preprocess)
        return self._stack.copy()


def with_screen(stack: Array, screen: Array, preprocess: str) -> Array:
    """A new stack, in which a grey or RGB screen takes the place of the oldest frame."""
    if preprocess == "cropped":
        return np.concatenate([_cropped_frame(screen)[None], stack[:-1]])
    frame = cv2.resize(_grey(screen), SIZES[preprocess][::-1], interpolation=cv2.INTER_AREA)
    return np.concatenate([stack[1:], frame[None]])


def _grey(screen: Array) -> Array:
    return cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen


def _cropped_frame(screen: Array) -> Array:
    """What existing nnabla DQN scripts do, down to a first resize with its sides swapped."""
    return cv2.resize(cv2.resize(_grey(screen), (210, 160)), (84, 110))[18:102]


def is_atari(spec: gym.envs.registration.EnvSpec, kwargs: Mapping[str, Any]) -> bool:
    """Whether this is an ALE game seen as pixels. Its RAM is an ordinary vector observation."""
    seen_as = {**spec.kwargs, **kwargs}.get("obs_type")
    return spec.entry_point == "ale_py.env:AtariEnv" and seen_as != "ram"


def make_atari(
    spec: gym.envs.registration.EnvSpec,
    kwargs: Mapping[str, Any],
    preprocess: str,
    render_mode: str | None,
) -> Atari:
    for name in ("frameskip", "obs_type", "continuous", "sound_obs", "max_episode_steps"):
        if name in kwargs:
            raise UsageError(
                f"twinrl prepares Atari frames itself, so --env-kwargs cannot set {name}"
            )
    options = {"max_num_frames_per_episode": MAX_FRAMES, **spec.kwargs, **kwargs}
    sticky_probability = options.get("repeat_action_probability", DEFAULT_STICKINESS)
    if not 0 <= sticky_probability < 1:
        raise UsageError(f"repeat_action_probability must be in [0, 1), not {sticky_probability}")
    # Stickiness is applied here, because the emulator's saved state leaves out the held action.
    options |= {"frameskip": 1, "repeat_action_probability": 0.0, "render_mode": render_mode}
    game: Any = gym.make(spec, **options).unwrapped
    game.reset(seed=0)
    full = options.get("full_action_space")
    actions = game.ale.getLegalActionSet() if full else game.ale.getMinimalActionSet()
    return Atari(
        game.ale, actions, sticky_probability, preprocess=preprocess, render_mode=render_mode
    )


def with_fire(action: Action) -> Action:
    move = action.name.removesuffix("FIRE").removesuffix("NOOP")
    firing: Action = getattr(Action, move + "FIRE")
    return firing
