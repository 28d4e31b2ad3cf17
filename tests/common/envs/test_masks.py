"""A mask is obeyed, however it is offered."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from user_envs import Coin, trained
from watching import stored


class Strict(Coin):
    """The coin decides which two of four actions are legal. Any other fails."""

    action_space = spaces.Discrete(4)

    def legal(self):
        return np.arange(4) % 2 == self.side

    def pay(self, action):
        assert self.legal()[action], "illegal action"
        return 1.0


def in_info(key):
    return type("InInfo", (Strict,), {"info": lambda self: {key: self.legal().astype(np.int8)}})


def in_observation(key, beside="obs"):
    space = spaces.Dict({beside: Coin.observation_space, key: spaces.MultiBinary(4)})

    def show(self):
        return {beside: Coin.show(self), key: self.legal().astype(np.int8)}

    return type("InObservation", (Strict,), {"observation_space": space, "show": show})


def as_member(name, member):
    return type("AsMember", (Strict,), {name: member})


class Masker(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.legal().tolist()


WAYS = {
    "info action_mask": in_info("action_mask"),
    "info action_masks": in_info("action_masks"),
    "RLlib": in_observation("action_mask", "observations"),
    "Tianshou": in_observation("mask"),
    "method": as_member("action_masks", Strict.legal),
    "property": as_member("action_mask", property(Strict.legal)),
    "getter": as_member("get_action_mask", Strict.legal),
    "inner wrapper": lambda: gym.wrappers.TimeLimit(Masker(Strict()), 4),
}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("way", WAYS)
def test_no_illegal_action_is_taken(name, way):
    assert min(trained(name, WAYS[way], 100, num_envs=2).evaluate().returns) >= 4


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("way", WAYS)
def test_nor_in_a_vector_environment(mode, way):
    agent = trained("dqn", SyncVectorEnv([WAYS[way]] * 2, autoreset_mode=mode), 60)
    assert set(stored(agent)["mask"].sum(axis=1)) == {2}


def test_nor_in_other_processes():
    with trained("ppo", lambda: AsyncVectorEnv([WAYS["method"]] * 2), 60) as agent:
        assert agent.evaluate().returns == [5, 5]


@pytest.mark.parametrize("frames", [1, 2])
def test_act_reads_a_mask_that_is_in_the_observation(frames):
    agent = trained("dqn", WAYS["RLlib"], 1, frame_stack=frames)
    env = agent.make_env()
    for seed in range(4):
        obs, _ = env.reset(seed=seed)
        for _ in range(5):
            obs, reward, *_ = env.step(agent.act(obs))
            assert reward == 1


def test_a_method_is_not_relied_on_past_the_end_of_an_episode():
    def legal(self):
        return [self.legal()][self.t // self.length]

    assert trained("dqn", as_member("action_masks", legal), 20).builder.clock.episodes == 4


def test_a_method_that_fails_within_an_episode_is_not_passed_over():
    def legal(self):
        return [self.legal()][self.t // 2]

    with pytest.raises(IndexError):
        trained("dqn", as_member("action_masks", legal), 20)
