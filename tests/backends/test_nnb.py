"""Agents' .nnb files against the live agents. test_ops.py has the rewrite of each primitive."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from short_runs import ATARI, PENDULUM, PIXELS, short
from user_envs import Coin, trained

from twinrl.algorithms import ALGORITHMS, find


def assert_file_matches(agent, nnb_outputs):
    agent.export("policy.nnb", "nnb")
    spec, rng = agent.env_spec.observations.spec, np.random.default_rng(0)
    obs = rng.uniform(0, 255 if spec.dtype == "uint8" else 1, (3, *spec.shape)).astype(spec.dtype)
    inputs, seen, after = [obs], obs, []
    if agent.builder.recurrence:
        inputs.append(rng.uniform(-1, 1, (3, agent.builder.recurrence.width)).astype(np.float32))
        seen, *after = agent.builder.recurrence.step(*inputs)
    ((name, answers),) = agent.compile(agent.policy.export)(obs=seen).items()
    answers = answers * (agent.weights.reward_scale() if name == "q_values" else 1)
    assert np.ptp(answers, axis=0).max() > 1e-4
    expected = np.hstack([answers.reshape(3, -1), *after])
    assert_allclose(nnb_outputs("policy.nnb", *inputs), expected, rtol=1e-4, atol=1e-5)


#: test_actor_state.py has the policies that carry a state.
POLICIES = {name: (name, {}) for name in ALGORITHMS if name != "r2d2"} | {
    "continuous ppo": ("ppo", PENDULUM),
    "pixels with layer norm": ("pqn", PIXELS),
    "pixels for an actor": ("sac", PIXELS | {"env_kwargs": {"continuous": True}, "final_step": 0}),
    "impala": ("ppo", PIXELS | {"network": "impala", "final_step": 0}),
    "atari": ("rainbow", ATARI | {"final_step": 0}),
}


@pytest.mark.parametrize("policy", POLICIES)
def test_each_algorithm(nnb_outputs, policy):
    name, settings = POLICIES[policy]
    with find(name)(**short(name, **settings), backend="nnabla") as agent:
        agent.train(quiet=True)
        assert_file_matches(agent, nnb_outputs)


@pytest.mark.parametrize("preset", ["2048", "2048-fast"])
def test_2048(nnb_outputs, preset):
    """The fast network folds the board's lines into the batch."""
    assert_file_matches(find("lookahead")(preset=preset, backend="nnabla"), nnb_outputs)


class Panel(Coin):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (6, 6, 3), np.uint8),
        dial=spaces.Box(-1, 1, ()),
        switches=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    )
    action_space = spaces.Dict(gear=spaces.Discrete(3), pedal=spaces.Box(10, 20, (1,)))

    def show(self):
        return self.observation_space.sample()

    def pay(self, action):
        return float(action["gear"])


def test_a_dict_of_observations_and_a_dict_of_actions(nnb_outputs):
    Panel.observation_space.seed(0)
    agent = trained("ppo", Panel, 64, backend="nnabla")
    agent.export("flat.nnb", "nnb")
    agent.export("named.nnb", "nnb", named_inputs=True)
    batched = gym.vector.utils.batch_space(Panel.observation_space, 3)
    batched.seed(0)
    batch = batched.sample()
    rows = gym.vector.utils.iterate(batched, batch)
    flat = np.float32([spaces.flatten(Panel.observation_space, row) for row in rows])
    for found in (nnb_outputs("flat.nnb", flat), nnb_outputs("named.nnb", *batch.values())):
        chances = np.exp(found[:, :3]) / np.exp(found[:, :3]).sum(axis=1, keepdims=True)
        assert_allclose(chances, np.squeeze(agent.action_probabilities(batch)), rtol=1e-4)
        assert_allclose(found[:, 3:], agent.act(batch)["pedal"], rtol=1e-5)
