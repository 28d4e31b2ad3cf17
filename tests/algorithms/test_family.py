"""The options that Q-learners share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toy_envs import Counter
from watching import Calling, run_with
from worked import agent_with, step

from twinrl.algorithms import find
from twinrl.algorithms.c51 import C51
from twinrl.algorithms.dqn import DQN
from twinrl.backends import ops
from twinrl.common.commands.parity import compare_steps
from twinrl.errors import UsageError

EVERY_OPTION = {"double": True, "dueling": True, "noisy": True, "n_step": 2, "prioritized": True}
OBS = np.array([0.1, -0.2, 0.05, 0.3])


@pytest.mark.nnabla
@pytest.mark.parametrize("munchausen", [False, True])
@pytest.mark.parametrize("name", ["dqn", "c51", "qr_dqn", "iqn"])
def test_all_options_compose_and_keep_parity(make_backend, name, munchausen):
    settings = EVERY_OPTION | {
        "env": "twinrl/2048-v0",
        "preset": "vector",
        "munchausen": munchausen,
    }
    backends = make_backend("torch"), make_backend("nnabla-stock")
    assert not compare_steps(find(name), settings | {"update_start": 0}, backends, 4).failures


def test_dueling_centres_the_advantages_of_each_state(backend_name):
    agent = DQN("Chain-v0", backend=backend_name, dueling=True, hidden=())
    state = {name: np.zeros_like(x) for name, x in agent.q.state().items()}
    state["output/weight"][:2], state["value_output/weight"][:2, 0] = [[1, 3], [500, 100]], [10, 0]
    agent.q.load_state(state)
    assert_array_equal(agent.q_values(0), [9, 11])
    assert_array_equal(agent.q_values([0, 1]), [[9, 11], [200, -200]])


@pytest.mark.parametrize("name", ["noisy_dqn", "iqn"])
def test_noise_is_on_for_exploring_and_off_for_evaluating(backend_name, name):
    agent = find(name)("CartPole-v1", backend=backend_name)
    assert len({tuple(agent.q_values(OBS)) for _ in range(20)}) == 1
    assert len({tuple(agent.policy.exploring_values([OBS])[0]) for _ in range(20)}) == 20


def test_a_noisy_layer_has_the_papers_variance():
    agent = DQN("CartPole-v1", noisy=True, hidden=())
    values = np.array([agent.policy.exploring_values(np.ones((1, 4)))[0] for _ in range(4000)])
    # Each of the 4 weights has sigma 0.5/2 and noise of variance E|e|², and the bias E|e|.
    mean_size = np.sqrt(2 / np.pi)
    assert_allclose(values.var(axis=0), 0.25**2 * (4 * mean_size**2 + mean_size), rtol=0.1)
    assert_allclose(values.mean(axis=0), agent.q_values(np.ones(4)), atol=0.03)


def test_a_bootstrapped_agent_follows_one_head_for_a_whole_episode():
    settings = {"env_kwargs": {"lengths": [4]}, "evaluate_interval": 0, "final_step": 203}
    agent = find("bootstrapped_dqn")("Counter-v0", **settings)
    seen = []

    def note(_):
        seen.append(tuple(agent.policy.exploring_values([[1]])[0]))

    run_with(agent, Calling(note, every=1))
    episodes = np.array(seen[3:]).reshape(50, 4, -1)
    assert (episodes == episodes[:, :1]).all()
    assert len(set(seen)) == agent.config.num_heads


def test_c51_learns_and_draws_the_distribution_of_each_action(tmp_path):
    support = {"num_atoms": 5, "v_min": 0, "v_max": 2, "gamma": 0.5, "n_step": 1}
    agent = C51(
        "Chain-v0", update_start=0, target_update_interval=20, evaluate_interval=0, **support
    )
    agent.train(600, quiet=True)
    atoms, probabilities = agent.return_distribution(0)
    assert atoms.tolist() == [0, 0.5, 1, 1.5, 2]
    assert_allclose(probabilities, [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0]], atol=0.05)
    agent.plot_return_distribution(0, tmp_path / "returns.svg")
    assert "action 1: mean 1.5" in (tmp_path / "returns.svg").read_text()


def test_c51_refuses_an_empty_support():
    for settings in ({"v_min": 1, "v_max": 1}, {"num_atoms": 1}):
        with pytest.raises(UsageError, match="must be"):
            C51("CartPole-v1", **settings)


@pytest.mark.parametrize("env", ["CartPole-v1", "LunarLander-v3"])
def test_the_soft_recipe(env, capsys):
    agent = C51(env, preset="soft", episodes=10, log_interval=1, evaluate_interval=0)
    agent.train()
    assert agent.update.count == agent.step - 127
    assert agent.config.epsilon_at(agent.step, 2) == pytest.approx(0.95**2)
    summaries = [line for line in capsys.readouterr().out.splitlines() if "% done" in line]
    assert len(summaries) == 10
    assert all(f"mean {name}" in summaries[-1] for name in ("return", "loss", "episode length"))


def own_network(layers, obs):
    return ops.tanh(layers.layer_norm("norm", layers.dense("mine", obs, 7)))


@pytest.mark.parametrize("name", ["dqn", "rainbow", "iqn", "lookahead"])
def test_a_network_of_ones_own(backend_name, name):
    agent = find(name)("CartPole-v1", backend=backend_name, network=own_network)
    assert agent.q.shapes["mine/weight"] == (4, 7)
    assert agent.q.shapes["output/weight"][0] == 7
    assert agent.q_values(OBS).shape == (2,)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("nowhere:f", "cannot import"),
        ("math:pi", "not a function"),
        (lambda _, x: x[0], "features"),
    ],
)
def test_a_bad_network_is_explained(network, message):
    with pytest.raises(UsageError, match=message):
        DQN("CartPole-v1", network=network)


@pytest.mark.parametrize(("gamma", "later"), [(0.5, [4, -8]), (1, [50, -50])])
def test_bounded_values_stay_within_what_the_rewards_so_far_add_up_to(backend, gamma, later):
    settings = {"gamma": gamma, "n_step": 1, "bound_values": True, "huber_delta": 1000}
    settings["munchausen"] = False
    parameters = {"target_q_func/output/weight": 50}
    agent = agent_with("dqn", "Counter-v0", backend, parameters, **settings)
    sample = {"obs": [0], "action": 0, "discount": gamma, "weight": 1}
    sample |= {"mask": [True] * 2, "next_mask": [True] * 2}
    losses = [
        step(agent.update, **sample, reward=reward, next_obs=[sign])[0]["loss"]
        for reward, sign in ((2, 1), (-4, -1), (0, 1))
    ]
    targets = np.array([2, -4, 0]) + gamma * np.array([*later, later[0]])
    assert_allclose(losses, targets**2, rtol=1e-5)


def test_scaling_follows_the_replayed_observations(backend_name):
    settings = {"update_start": 0, "update_interval": 1, "num_envs": 1, "evaluate_interval": 0}
    agent = DQN(lambda: Counter([2]), backend=backend_name, batch_size=8, **settings)
    means = []
    for final_step in (20, 200):
        agent.train(final_step, quiet=True)
        means.append(agent.builder.normalizer.state()["mean"].item())
    # An observation is 50 times its step's number, and the buffer's mean is half of the latest.
    assert (150 < means[0] < 500, 1000 < means[1] < 5000) == (True, True)
