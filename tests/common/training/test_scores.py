"""A score is the task's own, whatever is done for training."""

import gymnasium as gym
import pytest
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv
from user_envs import Coin, Paying, quick, trained
from watching import values_in

from twinrl.common.core.values import figure


class Tens(Paying):
    """Every episode pays 50."""

    pay_scale = 10.0


class Twice(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not truncated:
            obs, more, terminated, truncated, info = self.env.step(action)
            reward += more
        return obs, reward, terminated, truncated, info


class Shaped(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward + 3, *rest


class TwoObjectives(Coin):
    def pay(self, action):
        return [4.0, 6.0]


ENVS = {
    "normalised": lambda: wrappers.NormalizeReward(Tens()),
    "clipped twice": lambda: wrappers.ClipReward(wrappers.ClipReward(Tens(), 0, 2), 0, 1),
    "repeated": lambda: Twice(wrappers.ClipReward(Tens(), 0, 1)),
    "marked": lambda: Shaped(wrappers.RecordEpisodeStatistics(Tens())),
    "weighed": lambda: wrappers.NormalizeReward(wrappers.TransformReward(TwoObjectives(), sum)),
    "in a vector": lambda: SyncVectorEnv([lambda: wrappers.NormalizeReward(Tens())] * 2),
    "around a vector": lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Tens] * 2)),
}


@pytest.mark.parametrize("env", ENVS)
def test_reward_wrappers_leave_the_score_alone(env):
    history = quick("ppo", ENVS[env], evaluate_interval=100).train(200, quiet=True)
    assert {*values_in(history, "episode_return"), *values_in(history, "eval_return")} == {50}


@pytest.mark.parametrize("num_envs", [1, 16])
def test_a_test_set_is_played_in_order(num_envs):
    class Days(Coin):
        day, length = -1, 1

        def reset(self, **arguments):
            self.day += 1
            return super().reset(**arguments)

        def pay(self, action):
            return float(self.day)

    assert quick("ppo", Coin, eval_env=Days, num_envs=num_envs).evaluate(10).returns == [*range(10)]


def test_the_bounds_of_float_observations_may_differ_at_test_time():
    class Wider(Tens):
        observation_space = gym.spaces.Box(0, 51.5, (2,))

    assert quick("ppo", Coin, eval_env=Wider).evaluate().mean_return == 50


class Small(Paying):
    pay_scale = 0.008


def test_small_scores_keep_three_figures(twinrl, capsys):
    assert [figure(x) for x in (0.04, 0.96, -0.001234, 7.0, 12.34)] == [
        *("0.04", "0.96", "-0.00123", "7.0", "12.3")
    ]
    quick("dqn", Small, evaluate_interval=10).train(10, logdir="run")
    assert "evaluation return 0.04 " in capsys.readouterr().out
    gym.register("Small-v0", Small)
    assert " 0.04 " in twinrl("eval run --env Small-v0").out
    assert trained("dqn", Small, 5).evaluate().mean_return == pytest.approx(0.04)
