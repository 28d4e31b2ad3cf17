"""Lookahead: regress each action's value on the next few rewards, with no bootstrapping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl.backends import Spec, Tensor, ops
from twinrl.backends.state import State, Variables
from twinrl.backends.tensor import Array
from twinrl.common.agents.augmentation import RandomShift
from twinrl.common.agents.diagnostics import Diagnostics, log_values
from twinrl.common.agents.off_policy import ReplayConfig, log_size
from twinrl.common.agents.presets import Presets, with_image
from twinrl.common.agents.value import ValueAgent, ValueConfig
from twinrl.common.commands import script
from twinrl.common.core import schedules
from twinrl.common.core.config import ENV_HELP
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.settings import setting
from twinrl.common.core.steps import Steps, Transition
from twinrl.common.memory import sampling
from twinrl.common.memory.columns import Columns, check_size
from twinrl.common.memory.frames import Pieces, pieces_of
from twinrl.common.memory.n_step import NStep, clipped
from twinrl.common.memory.transforms import apply_symmetries
from twinrl.errors import UsageError

#: For each sample mode, what a row is drawn in proportion to, given the stored columns.
SCORES: dict[str, Callable[[Mapping[str, Array]], Array]] = {
    "random": lambda c: np.zeros_like(c["error"]),
    "board_max": lambda c: c["board_max"],
    "board_sum": lambda c: c["board_sum"],
    "reward": lambda c: c["reward"] + 1,
    "error": lambda c: c["error"],
    "error_u": lambda c: c["error"],
    "weighted_error": lambda c: c["error"] * (c["weight"].max() - c["weight"] + 1),
    "weighted_error_reversed": lambda c: c["error"] * c["weight"],
    "action_balanced_error": lambda c: c["error"] * c["action_dist"],
    "clipped_error": lambda c: np.where(
        c["error"] < np.percentile(c["error"], 99), c["error"] * c["action_dist"], 0
    ),
}
_WITHOUT_REPLACEMENT = ("random", "error_u")


def draw(mode: str, columns: Mapping[str, Array], size: int, rng: np.random.Generator) -> Array:
    return sampling.draw(SCORES[mode](columns), size, mode not in _WITHOUT_REPLACEMENT, rng)


@dataclass(frozen=True, kw_only=True)
class LookaheadConfig(ValueConfig, ReplayConfig):
    env: str = setting("twinrl/2048-v0", ENV_HELP)
    predict_steps: int = setting(
        2, "rewards in a target, weighted from 1 down to 0.5", at_least=1, at_most=1000
    )
    learn_iterations: int = setting(10, "updates in the round after each episode", at_least=1)
    lr_decay: float = setting(
        0.9999, "factor on the learning rate every 1,000 rounds", above=0, at_most=1
    )
    sample_mode: str = setting(
        "random", "what transitions are drawn in proportion to", choices=tuple(SCORES)
    )

    def quick_start(self) -> dict[str, Any]:
        return super().quick_start() | {"learn_iterations": min(self.learn_iterations, 10)}


_BASE = {
    "hidden": (256, 256, 256),
    "optimizer": "adam",
    "lr": 5e-5,
    "clip_norm": 0,
    "clip_rewards": False,
    "batch_size": 1024,
    "final_epsilon": 0.01,
    "schedule_duration": 10_000,
    "evaluate_epsilon": 0,
}
_QUICK = {"lr": 1e-3, "final_lr_scale": 0.05, "batch_size": 128, "sample_mode": "random"}
_IMAGE = {"hidden": (256,), "lr": 5e-4, "batch_size": 32}
PRESETS: Presets = {
    "2048": _BASE | {"sample_mode": "board_max", "evaluate_episodes": 100},
    "2048-fast": {
        **_BASE,
        **_QUICK,
        "network": "board-lines",
        "dueling": True,
        "symmetries": True,
        # Whether a move merges is far less noisy than what the merge pays.
        "clip_rewards": True,
        "predict_steps": 3,
        "lr": 5e-3,
        "learn_iterations": 30,
        "final_epsilon": 0.02,
        "lr_duration": 200_000,
        "final_step": 200_000,
        "evaluate_episodes": 100,
    },
    "vector": {
        **_BASE,
        **_QUICK,
        "hidden": (64, 64),
        "predict_steps": 50,
        "learn_iterations": 50,
        "final_epsilon": 0.1,
        "lr_duration": 50_000,
        "final_step": 50_000,
        "evaluate_interval": 10_000,
    },
    "atari": {
        "optimizer": "adam",
        "lr": 1e-4,
        "predict_steps": 50,
        "learn_iterations": 200,
    },
}

_SCORED = ("reward", "error", "action_dist", "weight", "board_max", "board_sum")


class ScoredColumns(Columns):
    """A row's `weight` and `action_dist` stay 0 until its episode is over."""

    _COMPLETE = -1

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Spec],
        num_envs: int,
        pieces: Sequence[Pieces] = (),
    ) -> None:
        super().__init__(capacity, fields, num_envs, pieces=pieces)
        #: For each row, the environment whose episode it waits for.
        self._waits_for = np.full(capacity, self._COMPLETE, np.int16)

    def add(self, record: Mapping[str, Any]) -> int:
        index = super().add({**record, "weight": 0, "action_dist": 0})
        self._waits_for[index] = record["env"]
        return index

    def complete(self, env: int, weight: float, action_shares: Array) -> None:
        rows = np.flatnonzero(self._waits_for == env)
        self.arrays["weight"][rows] = weight
        self.arrays["action_dist"][rows] = action_shares[self.arrays["action"][rows]]
        self._waits_for[rows] = self._COMPLETE

    # Format 1 has no column for the waiting: it holds -1 - env in place of a row's `action_dist`.

    def state(self) -> State:
        state, envs = super().state(), self._waits_for[: len(self)]
        shares = state["columns"]["action_dist"]
        state["columns"]["action_dist"] = np.where(envs == self._COMPLETE, shares, -1 - envs)
        return state

    def load_state(self, state: State) -> None:
        super().load_state(state)
        shares = self.arrays["action_dist"][: len(self)]
        self._waits_for[:] = self._COMPLETE
        self._waits_for[: len(self)] = np.where(shares < 0, -1 - shares, self._COMPLETE)
        shares[shares < 0] = 0


class Lookahead(ValueAgent[LookaheadConfig]):
    """Predicts a weighted sum of the next few rewards, and acts greedily on it."""

    name = "lookahead"
    config_type = LookaheadConfig
    presets = with_image(PRESETS, _IMAGE)

    def build_learner(self) -> None:
        config, env_spec = self.config, self.env_spec
        if config.sample_mode.startswith("board") and "board" not in env_spec.traits.info:
            raise UsageError(
                f'--sample-mode {config.sample_mode} needs info["board"], which {env_spec.id} lacks'
            )
        learnt = {
            "obs": env_spec.observations.spec,
            "action": Spec((), "int64"),
            "reward": Spec(()),
        }
        fields = learnt | dict.fromkeys(_SCORED, Spec(()))
        pieces = pieces_of(env_spec.observations)
        check_size(config.buffer_size, fields, env_spec.example, pieces)
        replay = ScoredColumns(config.buffer_size, fields, config.num_envs, pieces)
        self.replay = self.keep("replay", replay)
        inputs = {name: spec.batched(config.batch_size) for name, spec in learnt.items()}
        self._diagnostics = Diagnostics()
        update = config.make_update(
            self._diagnostics.watch(self.loss), inputs, [self.q], self.noise
        )
        self.update = self.keep("update", update)
        # Weights that fall geometrically from 1 to 0.5 make the target a discounted sum.
        ratio = 0.5 ** (1 / max(config.predict_steps - 1, 1))
        self._window = self.keep("window", NStep(config.predict_steps, ratio, config.clip_rewards))
        self._counts = self.keep("counts", Variables(rounds=0, predicted=[]))
        self._symmetries = config.symmetries_of(env_spec)
        self._shift = RandomShift(config.random_shift, env_spec, self.generator)
        self._sampling = self.generator("replay")
        self._episode_ended = False

    def loss(self, obs: Tensor, action: Tensor, reward: Tensor) -> dict[str, Tensor]:
        """`reward` is the stored target: the weighted sum of the next rewards."""
        chosen = ops.take(self.q(obs), action)
        log_values(chosen, reward)
        return {"loss": ops.square(chosen - reward).mean()}

    def explore(self, obs: Array, mask: Array) -> Array:
        values = self.exploring_values(obs)
        actions = self.epsilon_greedy(lambda: values, mask)
        self._counts.predicted = values[range(len(obs)), actions].tolist()
        return actions

    def observe(self, transition: Transition, **extras: Any) -> None:
        """Add the scores that are known at once."""
        reward = clipped(transition.reward) if self.config.clip_rewards else transition.reward
        error = (reward - self._counts.predicted[transition.env]) ** 2
        scores = {"error": error, "board_max": 0.0, "board_sum": 0.0}
        if self.config.sample_mode.startswith("board"):
            board = transition.info["board"]
            scores |= {"board_max": float(board.max()), "board_sum": float(board.sum())}
        super().observe(transition, **scores, **extras)

    def steps_until_due(self) -> int:
        """Any step may end an episode."""
        return 1

    def absorb(self, steps: Steps) -> None:
        for record in self._window.push(steps):
            self.replay.add(record)
        (episode,) = steps.episodes
        self._episode_ended = episode is not None
        if episode:
            weight = episode.numbers.get("largest_tile", episode.numbers["return"])
            self.replay.complete(steps.env.item(), weight, self.statistics.action_shares())

    def learn(self) -> Iterator[Metrics]:
        config = self.config
        if not self._episode_ended or len(self.replay) < config.batch_size:
            return
        decayed = schedules.multiplicative(config.lr_at(self.step), config.lr_decay, every=1000)
        lr = decayed(self._counts.rounds)
        columns = {name: self.replay.arrays[name][: len(self.replay)] for name in _SCORED}
        steps = []
        for _ in range(config.learn_iterations):
            rows = draw(config.sample_mode, columns, config.batch_size, self._sampling)
            batch = self._shift(self.replay.gather(rows))
            apply_symmetries(batch, self._symmetries, self._sampling)
            outputs = self.update({name: batch[name] for name in ("obs", "action", "reward")}, lr)
            steps.append(self.update.summaries.latest)
            yield {"loss": outputs["loss"], "lr": lr, "gradient_norm": self.update.gradient_norm}
        yield self._diagnostics.report(self.update.summaries.reduce(steps))
        self._counts.rounds += 1

    def log_setup(self) -> None:
        super().log_setup()
        log_size(self.replay, self.env_spec)


if __name__ == "__main__":
    script.main(Lookahead)
