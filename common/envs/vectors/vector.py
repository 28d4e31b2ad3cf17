"""`Envs` over any of Gymnasium's vector environments, in each of their autoreset modes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.actions import Actions
from twinrl.common.core.goals import numbers_in
from twinrl.common.core.observations import Observations
from twinrl.common.core.steps import ARRAYS, Episode, Steps
from twinrl.common.core.values import AtRow, BadValue, require_finite
from twinrl.common.envs.simulators.attributes import Attributes
from twinrl.common.envs.simulators.carried import Carried
from twinrl.common.envs.simulators.chance import ChanceWatch, reset_and_step
from twinrl.common.envs.simulators.layers import has_state_dict
from twinrl.common.envs.simulators.normalizers import moments_in
from twinrl.common.envs.simulators.outputs import checked_call, kept, read_ends, read_rewards
from twinrl.common.envs.simulators.running_episode import episode_numbers
from twinrl.common.envs.simulators.scoring import Scoring
from twinrl.common.envs.vectors.infos import Infos, StepInfos, columns_of, info_of
from twinrl.common.envs.vectors.masks import VectorMasks
from twinrl.errors import UsageError

_RESTARTED = (
    "the episodes in progress start again, since the vector environment has no state_dict() and "
    "load_state_dict(state)"
)


class Position(NamedTuple):
    """Where each environment is. Nothing may write into its arrays."""

    obs: Array
    mask: Array
    scores: Array
    lengths: Array
    #: In next-step mode: its episode has ended, and its next step will only reset it.
    resting: Array


class _View(NamedTuple):
    """What all the environments show at one moment."""

    frames: Array
    mask: Array
    info: Mapping[str, Any]


class VectorEnvs:
    """Steps all the environments at once, and hands the rows out."""

    take_turns = False

    def __init__(
        self,
        env: Any,
        observations: Observations,
        actions: Actions,
        draw_seed: Callable[[], int],
        watch: ChanceWatch | None = None,
        needs_next_masks: bool = False,
    ) -> None:
        self.env, self.count = env, int(env.num_envs)
        #: Whoever made the environment sets it.
        self.close: Callable[[], None] = lambda: None
        self.pending: Array = np.zeros(0)
        self.carried = Carried(env)
        self._attributes, self._attribute_values = Attributes(env), dict[str, Any]()
        self._observations, self._actions, self._draw_seed = observations, actions, draw_seed
        self._masks = VectorMasks(env, observations.space, actions)
        self._reset_env, self._step_env = reset_and_step(env, watch)
        self._mode, self._scoring = autoreset_mode(env), Scoring(env)
        self._needs_next_masks = needs_next_masks
        self._numbers = np.arange(self.count)
        #: The environment is where `_at` says.
        self._in_step = True

    def start(self) -> None:
        self._reset(self._draw_seed())

    def _reset(self, seed: int) -> None:
        self._seed, self._last_carried = seed, self.carried.state_before_reset(seed)
        frames, mask, self._info = self._view(*checked_call(self._reset_env, "reset", seed=seed))
        self._scoring.take(np.zeros(self.count))
        zeros = (np.zeros(self.count, dtype) for dtype in (np.float64, np.int64, bool))
        self._at = Position(self._observations.with_frames(frames), mask, *zeros)
        self._in_step = True

    def look(self) -> tuple[Array, Array]:
        return self._at.obs.copy(), self._at.mask.copy()

    def send(self, actions: Array) -> None:
        """Environments that are resting give no row, so none at all may be pending afterwards."""
        decoded, resting = self._actions.decode_batch(actions), self._at.resting
        self._in_step = False
        try:
            self._round = self._step(actions, decoded)
        except AtRow as error:
            error.row -= np.count_nonzero(resting[: error.row])
            raise
        self.pending, self._in_step = self._round.action, True

    def receive(self, limit: int) -> Steps:
        turn = len(self._round) - len(self.pending)
        self.pending = self.pending[limit:]
        return self._round[turn : turn + limit]

    def _step(self, actions: Array, decoded: Any) -> Steps:
        at, earlier_info = self._at, self._info
        obs, paid, terminated, truncated, info = checked_call(self._step_env, "step", decoded)
        reward = require_finite(read_rewards(paid, (self.count,)), "a reward is")
        terminal = read_ends("terminated", terminated, (self.count,))
        last = terminal | read_ends("truncated", truncated, (self.count,))
        score = self._scoring.take(reward) if self._scoring else reward
        shown = self._view(obs, info)
        reached, current = self._across_ends(shown, last, terminal)
        next_obs = self._observations.with_frames(reached.frames, at.obs)
        scores, lengths = at.scores + score * ~at.resting, at.lengths + ~at.resting
        self._move_to(current, next_obs, last, scores, lengths)

        rows = np.flatnonzero(~at.resting) if at.resting.any() else slice(None)
        envs = self._numbers[rows]
        next_infos = StepInfos(shown.info, envs.tolist())
        episodes: list[Episode | None] = [None] * len(envs)
        for row in np.flatnonzero(last[rows]).tolist():
            env = envs.item(row)
            episodes[row] = Episode(
                episode_numbers(next_infos[row], scores.item(env), lengths.item(env)), {}
            )
        return Steps(
            env=envs,
            obs=at.obs[rows],
            mask=at.mask[rows],
            action=actions[rows],
            reward=reward[rows],
            next_obs=next_obs[rows],
            next_mask=reached.mask[rows],
            first=at.lengths[rows] == 0,
            terminal=terminal[rows],
            last=last[rows],
            infos=Infos(earlier_info, envs.tolist()),
            next_infos=next_infos,
            episodes=episodes,
            ends_round=True,
        )

    def _across_ends(self, shown: _View, last: Array, terminal: Array) -> tuple[_View, _View]:
        """Return what the step reached, and what the next starts from. They differ at resets."""
        if not last.any():
            return shown, shown
        self._require_the_declared_mode(shown.info)
        if self._mode is AutoresetMode.SAME_STEP:
            return self._final(shown, last, terminal), shown
        if self._mode is AutoresetMode.NEXT_STEP:
            return shown, shown
        new = self._view(
            *checked_call(self._reset_env, "reset", options={"reset_mask": last.copy()})
        )
        frames, mask = _where(last, new.frames, shown.frames), _where(last, new.mask, shown.mask)
        infos = [info_of(new.info if ended else shown.info, env) for env, ended in enumerate(last)]
        return shown, _View(frames, mask, columns_of(infos))

    def _move_to(
        self, current: _View, next_obs: Array, last: Array, scores: Array, lengths: Array
    ) -> None:
        fresh, resting = last, np.zeros_like(last)
        if self._mode is AutoresetMode.NEXT_STEP:
            fresh, resting = self._at.resting, last
        if fresh.any():
            next_obs = _where(fresh, self._observations.with_frames(current.frames), next_obs)
        self._at = Position(next_obs, current.mask, scores * ~last, lengths * ~last, resting)
        self._info = current.info

    def numbers_so_far(self, env: int) -> dict[str, float]:
        at = self._at
        return episode_numbers(info_of(self._info, env), at.scores.item(env), at.lengths.item(env))

    def _final(self, shown: _View, last: Array, terminal: Array) -> _View:
        """In same-step mode, put back the last frames and masks of the episodes that ended."""
        frames, mask = shown.frames.copy(), shown.mask.copy()
        finals = {key: shown.info[key] for key in ("final_obs", "final_info") if key in shown.info}
        for env in np.flatnonzero(last).tolist():
            final = info_of(finals, env)
            try:
                frames[env] = self._observations.encode(final["final_obs"])
                mask[env] = self._last_mask(env, final, terminal[env])
            except AtRow as error:
                error.row = env
                raise
        return _View(self._observations.check(frames), mask, shown.info)

    def _last_mask(self, env: int, final: Mapping[str, Any], is_terminal: bool) -> Array:
        mask = self._masks.read_last(env, final["final_obs"], final.get("final_info"))
        if mask is None and self._needs_next_masks and not is_terminal:
            raise BadValue(
                "at a time limit, targets need the action mask of the last observation, which is "
                'lost in the reset. Put it in the info of that step, as "action_mask"'
            )
        return self._actions.all_legal if mask is None else mask

    def _require_the_declared_mode(self, info: Mapping[str, Any]) -> None:
        if ("final_obs" in info) != (self._mode is AutoresetMode.SAME_STEP):
            has = "has" if "final_obs" in info else "has no"
            raise BadValue(
                f'the autoreset mode is {self._mode.value}, but the info {has} "final_obs" at the '
                'end of an episode; correct metadata["autoreset_mode"]'
            )

    def _view(self, obs: Any, info: Mapping[str, Any]) -> _View:
        frames = self._observations.encode_rows(obs, self.count)
        return _View(frames, self._masks.read(obs, info), kept(info))

    def state(self) -> State:
        own: State = {"seed": self._seed, "carried": self._last_carried}
        if self._in_step:
            own["carried"] = self._last_carried = self.carried.state()
        if self._in_step and has_state_dict(self.env.unwrapped):
            own |= {"position": self._at._asdict(), "checksums": self.carried.checksums()}
        if self._attribute_values:
            own["attributes"] = self._attribute_values
        if len(self.pending):
            own["round"] = _saved(self._round[len(self._round) - len(self.pending) :])
        return {"players": [own], "chosen": self.pending}

    def restore(self, state: State) -> str | None:
        (own,) = state["players"]
        self.pending = state["chosen"]
        if len(self.pending):
            self._round = _loaded(own["round"])
        self._attribute_values = own.get("attributes", {})
        if self._attribute_values:
            # They may not exist before a first reset.
            self._reset(own["seed"])
        self._attributes.return_to(self._attribute_values)
        if "position" not in own:
            self.carried.load_state(own["carried"])
            self.start()
            return _RESTARTED
        self._reset(own["seed"])
        self._attributes.set(self._attribute_values)
        self.carried.load_state(own["carried"])
        self._at, self._info = Position(**own["position"]), {}
        return self.carried.doubt(own["carried"], own["checksums"])

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._attributes.set(values)
        self._attribute_values = {**self._attribute_values, **values}

    def moments(self) -> State:
        return moments_in(self.carried.state() if self._in_step else self._last_carried)

    def load_moments(self, moments: State) -> None:
        self.carried.normalizers.load_moments(moments)


def autoreset_mode(env: Any) -> AutoresetMode:
    """The modes cannot be told apart by what they return, and a wrong guess would spoil steps."""
    # ale-py's environments write theirs into the metadata that all classes share.
    own = {} if env.metadata is gym.vector.VectorEnv.metadata else env.metadata
    declared = getattr(env.unwrapped, "autoreset_mode", own.get("autoreset_mode"))
    if declared is None:
        raise UsageError(
            f"{type(env.unwrapped).__name__} does not say when it resets. Give its class the line "
            'metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}, or '
            "SAME_STEP if the step that ends an episode returns the next one's first observation"
        )
    return AutoresetMode(declared)


def _where(rows: Array, chosen: Array, others: Array) -> Array:
    return np.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)


def _saved(steps: Steps) -> State:
    episodes = [episode and episode.numbers for episode in steps.episodes]
    saved = {name: getattr(steps, name) for name in ARRAYS} | {"episodes": episodes}
    infos = [list(numbers_in(info).items()) for info in steps.next_infos]
    return saved | {"next_infos": infos} if any(infos) else saved


def _loaded(state: State) -> Steps:
    episodes = [numbers and Episode(numbers, {}) for numbers in state["episodes"]]
    arrays = {name: state[name] for name in ARRAYS}
    infos = [dict(pairs) for pairs in state.get("next_infos", [])]
    return Steps(
        **arrays, infos=[{}] * len(episodes), next_infos=infos, episodes=episodes, ends_round=True
    )
