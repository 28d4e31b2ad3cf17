import numpy as np
import pytest
from ale_py import Action
from numpy.testing import assert_array_equal
from watching import stored

from twinrl.algorithms.dqn import DQN
from twinrl.common.envs.atari import Atari
from twinrl.common.envs.atari_factory import AtariFactory
from twinrl.common.envs.catalog import EnvironmentConfig, find_env_spec
from twinrl.common.envs.opening import make_for_user, open_for_training


class FakeALE:
    """A game of `length` frames whose screen is t on the left and 10 - t on the right."""

    def __init__(self, length=1000, first_length=None, frames_per_life=1000):
        self.lengths = iter([first_length or length, *[length] * 99])
        self.frames_per_life = frames_per_life
        self.resets, self.received = 0, []

    def reset_game(self):
        self.t, self.length = 0, next(self.lengths)
        self.resets += 1

    def act(self, action):
        assert not self.game_over(), "stepped a finished game"
        self.received.append(action)
        self.t += 1
        return 20 if self.t % self.frames_per_life == 0 else 0

    def lives(self):
        return 3 - self.t // self.frames_per_life

    def game_over(self, with_truncation=True):
        return self.t >= self.length

    def game_truncated(self):
        return False

    def getScreenDims(self):
        return 84, 84

    def getScreenGrayscale(self, screen):
        screen[:, :42], screen[:, 42:] = self.t, max(10 - self.t, 0)


ACTIONS = [Action.NOOP, Action.FIRE, Action.RIGHT]


def simulator_of(env_spec):
    envs = open_for_training(env_spec, EnvironmentConfig(), lambda: 0)
    envs.start()
    return envs.running_episodes[0].simulator


def started(ale, actions=ACTIONS, **options):
    env = Atari(ale, actions, **{"max_noops": 0} | options)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("skip", "length", "expected"),
    [(4, 99, [4, 7]), (4, 2, [2, 9]), (4, 1, [1, 10]), (1, 99, [1, 10])],
)
def test_the_last_two_frames_are_pooled_also_when_the_game_ends(skip, length, expected):
    obs, *_ = started(FakeALE(length), frame_skip=skip).step(0)
    assert obs[:, 0, [0, -1]].tolist() == [[0, 0], [0, 0], [0, 10], expected]


def test_a_game_that_ends_during_its_no_ops_is_started_again():
    ale = FakeALE(first_length=1)
    obs, _ = Atari(ale, ACTIONS).reset(seed=0)
    assert ale.resets == 2
    assert obs[-1, 0, 0] == ale.t
    assert not ale.game_over()


def test_no_op_starts_take_1_to_30_frames():
    ale = FakeALE()
    env = Atari(ale, ACTIONS)
    lengths = [int(env.reset(seed=seed)[0][-1, 0, 0]) for seed in range(99)]
    assert (min(lengths), max(lengths)) == (1, 30)
    assert set(ale.received) == {Action.NOOP}


def test_fire_is_held_for_the_first_step_of_each_life():
    ale = FakeALE(frames_per_life=8)
    env = started(ale)
    for action in (0, 0, 2, 2):
        env.step(action)
    assert ale.received[::4] == [Action.FIRE, Action.NOOP, Action.RIGHTFIRE, Action.RIGHT]
    started(ale, [Action.NOOP, Action.UP]).step(1)
    assert ale.received[-1] == Action.UP


def test_lives_end_learning_episodes_but_the_log_shows_the_whole_game(monkeypatch):
    ale = FakeALE(length=24, frames_per_life=8)
    monkeypatch.setattr(Atari, "state_dict", lambda _: {})
    monkeypatch.setattr(AtariFactory, "_create", lambda *_, **__: Atari(ale, ACTIONS, max_noops=0))
    agent = DQN(final_step=6, evaluate_interval=0)
    resets_before = ale.resets
    agent.train(quiet=True)
    assert stored(agent)["reward"].tolist() == [0, 1] * 3
    assert (stored(agent)["discount"] == 0).tolist() == [False, True] * 3
    assert list(agent.statistics.recent) == [{"return": 60, "length": 6}]
    assert ale.resets - resets_before == 2  # this game, and the next


def test_sticky_actions_repeat_the_previous_frame_a_quarter_of_the_time():
    ale = FakeALE(length=10**6, frames_per_life=10**6)
    env = started(ale, [Action.UP, Action.DOWN], sticky_probability=0.25)
    env._observe = lambda: None
    env._grab = lambda _: None
    for step in range(4000):
        env.step(step % 2)
    late = np.array(ale.received).reshape(-1, 4) != np.array([[Action.UP], [Action.DOWN]] * 2000)
    assert late.mean(axis=0) == pytest.approx([1 / 4, 1 / 16, 1 / 64, 1 / 256], abs=0.02)


@pytest.mark.parametrize(
    ("env_id", "sticky"), [("BreakoutNoFrameskip-v4", 0), ("ALE/Breakout-v5", 0.25)]
)
def test_the_real_game_advances_four_frames_a_step_and_needs_no_fire(env_id, sticky):
    env_spec = find_env_spec(EnvironmentConfig(env=env_id))
    assert env_spec.facts["sticky_actions"] == sticky
    game = simulator_of(env_spec)
    ale = game.env.ale
    assert ale.getInt("max_num_frames_per_episode") == 108_000
    frames, terminals, last = [ale.getEpisodeFrameNumber()], 0, False
    while not last:
        *_, terminal, last, _ = game.step(0)
        terminals += terminal
        frames.append(ale.getEpisodeFrameNumber())
        assert len(frames) < 1000
    assert set(np.diff(frames)[:-1]) == {4}
    assert terminals == 5


def test_real_frames_match_gymnasiums_preprocessing():
    import gymnasium as gym

    theirs = gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"), noop_max=0)
    ours = make_for_user(find_env_spec(EnvironmentConfig(env="PongNoFrameskip-v4")), None)
    ours.max_noops = 0
    theirs.reset(seed=0)
    ours.reset(seed=0)
    for action in [1, *np.random.default_rng(0).integers(6, size=150)]:
        (frame, reward, *_), (stack, our_reward, *_) = theirs.step(action), ours.step(action)
        assert_array_equal(stack[-1], frame)
        assert reward == our_reward


def test_the_frame_cap_truncates():
    env_spec = find_env_spec(EnvironmentConfig(env_kwargs={"max_num_frames_per_episode": 50}))
    game = simulator_of(env_spec)
    outcomes = [game.step(0)[3:6] for _ in range(13)]
    assert next(terminal for _, terminal, last in outcomes if last) is False
