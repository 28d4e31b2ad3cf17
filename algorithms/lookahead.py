"""Lookahead: regress each action's value on the next few rewards, with no bootstrapping."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrl import kit
from twinrl.backends import Network, Spec, Tensor, ops
from twinrl.backends.state import State, Variables
from twinrl.backends.tensor import Array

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
    """Return `size` indices. Negative scores count as 0, and all-zero scores as equal."""
    scores = np.maximum(SCORES[mode](columns), 0, dtype=np.float64)
    replace = mode not in _WITHOUT_REPLACEMENT
    if not scores.any():
        return np.asarray(rng.choice(len(scores), size, replace))
    if replace:
        edges = np.cumsum(scores)
        masses = rng.random(size) * np.nextafter(edges[-1], 0)
        return np.asarray(edges.searchsorted(masses, side="right"))
    # A race of exponential clocks. Entries that score 0 finish last, in a random order.
    times = rng.standard_exponential(len(scores)) / np.maximum(scores, 1e-100)
    return np.argpartition(times, size - 1)[:size]


@dataclass(frozen=True, kw_only=True)
class LookaheadConfig(kit.ValueConfig, kit.ReplayConfig):
    env: str = kit.setting("twinrl/2048-v0", kit.ENV_HELP)
    predict_steps: int = kit.setting(
        2, "rewards in a target, weighted from 1 down to 0.5", at_least=1, at_most=1000
    )
    learn_iterations: int = kit.setting(10, "updates in the round after each episode", at_least=1)
    lr_decay: float = kit.setting(
        0.9999, "factor on the learning rate every 1,000 rounds", above=0, at_most=1
    )
    sample_mode: str = kit.setting(
        "random", "what transitions are drawn in proportion to", choices=tuple(SCORES)
    )

    def check(self) -> None:
        super().check()
        if flag := self.collectors_flag:
            raise kit.UsageError(
                f"lookahead cannot use {flag}, since it scores each step by what was predicted"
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
PRESETS: kit.Presets = {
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


class PredictingPolicy(kit.Greedy):
    """It gives each step the scores that are known at once."""

    extras = dict.fromkeys(("error", "board_max", "board_sum"), Spec(()))

    def __init__(self, builder: kit.Builder, q: Network, counts: Variables) -> None:
        super().__init__(builder, lambda obs: q(obs, noise=False), q)
        self._settings, self._counts = builder.config, counts

    def act(self, obs: Array, mask: Array, state: Array, mode: kit.Mode) -> kit.Decision:
        if mode.kind != "explore":
            return super().act(obs, mask, state, mode)
        values = self.exploring_values(obs)
        actions = self.explore(lambda: values, mask)
        self._counts.predicted = values[range(len(obs)), actions].tolist()
        return kit.Decision(actions, state)

    def observe(self, steps: kit.Steps) -> kit.Steps:
        rewards = steps.reward.clip(-1, 1) if self._settings.clip_rewards else steps.reward
        errors = np.square(rewards - np.take(self._counts.predicted, steps.env))
        has_boards = self._settings.sample_mode.startswith("board")
        boards = [info["board"] if has_boards else np.zeros(1) for info in steps.infos]
        highest, sums = [float(x.max()) for x in boards], [float(x.sum()) for x in boards]
        extras = {"error": errors.tolist(), "board_max": highest, "board_sum": sums}
        return super().observe(steps).with_extras(**extras)


class ScoredMemory:
    """A row's `weight` and `action_dist` stay 0 until its episode is over."""

    _COMPLETE = -1
    priorities = None

    def __init__(
        self, builder: kit.Builder, columns: kit.Columns, action_shares: Callable[[], Array]
    ) -> None:
        config = builder.config
        self.columns, self.specs = columns, dict(columns.fields)
        self._mode, self._action_shares = config.sample_mode, action_shares
        # Weights that fall geometrically from 1 to 0.5 make the target a discounted sum.
        ratio = 0.5 ** (1 / max(config.predict_steps - 1, 1))
        self._window = builder.keep(
            "window", kit.NStep(config.predict_steps, ratio, config.clip_rewards)
        )
        self._rng = builder.generator("replay")
        #: For each row, the environment whose episode it waits for.
        self._waits_for = np.full(columns.capacity, self._COMPLETE, np.int16)
        #: Whether the latest step ended an episode.
        self.has_ended = False

    def __len__(self) -> int:
        return len(self.columns)

    def add(self, steps: kit.Steps) -> None:
        for record in self._window.push(steps):
            index = self.columns.add({**record, "weight": 0, "action_dist": 0})
            self._waits_for[index] = record["env"]
        (episode,) = steps.episodes
        self.has_ended = episode is not None
        if episode:
            rows, arrays = np.flatnonzero(self._waits_for == steps.env.item()), self.columns.arrays
            arrays["weight"][rows] = episode.numbers.get("largest_tile", episode.numbers["return"])
            arrays["action_dist"][rows] = self._action_shares()[arrays["action"][rows]]
            self._waits_for[rows] = self._COMPLETE

    def sample(self, size: int, beta: float) -> tuple[Array, dict[str, Array]]:
        scored = {name: self.columns.arrays[name][: len(self)] for name in _SCORED}
        rows = draw(self._mode, scored, size, self._rng)
        return rows, self.columns.gather(rows)

    def reprioritise(self, indices: Array, errors: Array) -> None:
        raise kit.UsageError("lookahead draws by --sample-mode, so its loss can give no priority")

    # The format has no column for the waiting: it holds -1 - env in place of a row's `action_dist`.

    def state(self) -> State:
        state, envs = self.columns.state(), self._waits_for[: len(self)]
        shares = state["columns"]["action_dist"]
        state["columns"]["action_dist"] = np.where(envs == self._COMPLETE, shares, -1 - envs)
        return state

    def load_state(self, state: State) -> None:
        self.columns.load_state(state)
        shares = self.columns.arrays["action_dist"][: len(self)]
        self._waits_for[:] = self._COMPLETE
        self._waits_for[: len(self)] = np.where(shares < 0, -1 - shares, self._COMPLETE)
        shares[shares < 0] = 0


class EpisodeLearner(kit.ReplayLearner):
    """It makes a round of updates after each episode."""

    config: LookaheadConfig
    memory: ScoredMemory
    kept_as = "replay"

    def __init__(self, *parts: Any, counts: Variables, action_shares: Callable[[], Array]) -> None:
        self._counts, self._action_shares = counts, action_shares
        super().__init__(*parts)

    def least_rows(self) -> int:
        return self.config.batch_size

    def make_memory(self, rows: int) -> ScoredMemory:
        env_spec = self.builder.env_spec
        fields = {"obs": env_spec.observations.spec, "action": env_spec.actions.spec}
        columns = self.make_columns(rows, fields | dict.fromkeys(_SCORED, Spec(())))
        return ScoredMemory(self.builder, columns, self._action_shares)

    def steps_until_update(self) -> int:
        """Any step may end an episode."""
        return 1

    def updates_due(self) -> int:
        return self.config.learn_iterations if self.memory.has_ended and self.has_enough() else 0

    def make_updates(self) -> None:
        super().make_updates()
        self._counts.rounds += 1 if self.updates_due() else 0

    def learning_rate(self) -> float:
        decay: float = self.config.lr_decay ** (self._counts.rounds // 1000)
        return super().learning_rate() * decay

    def beta(self) -> float:
        return 0

    def is_measured(self) -> bool:
        return True


class Lookahead(kit.Agent[LookaheadConfig]):
    """Predicts a weighted sum of the next few rewards, and acts greedily on it."""

    name = "lookahead"
    plays_games = False
    config_type = LookaheadConfig
    presets = kit.presets.with_image(PRESETS, _IMAGE)
    unused_settings = ("collectors", "policy_lag", "address")

    def make_policy(self) -> kit.Policy:
        mode, env_spec = self.config.sample_mode, self.env_spec
        if mode.startswith("board") and "board" not in env_spec.traits.info:
            raise kit.UsageError(
                f'--sample-mode {mode} needs info["board"], which {env_spec.id} lacks'
            )
        self.q = self.builder.make_q_network()
        self._counts = self.keep("counts", Variables(rounds=0, predicted=[]))
        return PredictingPolicy(self.builder, self.q, self._counts)

    def plan(self) -> kit.Plan:
        return [kit.Train("update", self.loss, [self.q])]

    def preparers(self) -> list[kit.Preparer]:
        """It shifts an image before it turns it."""
        return super().preparers()[::-1]

    def make_learner(self) -> EpisodeLearner:
        parts = self.builder, self.plan(), self.preparers(), self.policy.extras
        return EpisodeLearner(
            *parts, counts=self._counts, action_shares=self.statistics.action_shares
        )

    def loss(self, batch: kit.Batch) -> dict[str, Tensor]:
        """`reward` is the stored target: the weighted sum of the next rewards."""
        chosen = ops.take(self.q(batch.obs), batch.action)
        kit.log_values(chosen, batch.reward)
        return {"loss": ops.square(chosen - batch.reward).mean()}


if __name__ == "__main__":
    kit.main(Lookahead)
