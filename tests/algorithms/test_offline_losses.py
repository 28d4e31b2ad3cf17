"""The offline losses, on numbers that can be checked by hand. No network has a hidden layer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from recorded import random_play
from scipy import stats

from twinrl.algorithms import find
from twinrl.backends import Network
from twinrl.errors import UsageError

LN2, LN3 = np.log(2), np.log(3)


def agent_with(name, env, backend, parameters, **settings):
    """Parameters are zero unless given."""
    plain = {"hidden": (), "batch_size": 2}
    plain |= {"bound_values": False} if name == "cql" else {"normalize_obs": False}
    agent = find(name)(dataset=random_play(env), backend=backend, **plain | settings)
    for net in agent.builder.parts.of_type(Network):
        given = {k: parameters.get(f"{net.name}/{k}", 0) for k in net.state()}
        net.load_state({k: np.broadcast_to(given[k], x.shape) for k, x in net.state().items()})
    return agent


def step(update, batch):
    return update({name: batch[name] for name in update.reads}, lr=0), update.gradients()


#: Each sample has an illegal action, and for the first that would be the best by far.
CHOICES = {"obs": [[1], [1]], "mask": [[True, True, False]] * 2, "action": [1, 0]}


def test_discrete_bc_is_the_cross_entropy_among_legal_actions(backend):
    agent = agent_with("bc", "Masked-v0", backend, {"actor/output/bias": [0, LN3, 50]})
    outputs, gradients = step(agent.update, CHOICES)
    assert_allclose(outputs["loss"], -(np.log(3 / 4) + np.log(1 / 4)) / 2, rtol=1e-5)
    assert_allclose(gradients["actor/output/bias"], [-0.25, 0.25, 0], atol=1e-6)
    assert_allclose(agent.action_probabilities([1], [1, 1, 0]), [0.25, 0.75, 0], rtol=1e-5)
    samples = agent.act(np.ones((4000, 1)), [[1, 1, 0]] * 4000, sample=True)
    assert_allclose(np.bincount(samples, minlength=3) / 4000, [0.25, 0.75, 0], atol=0.03)


def test_continuous_bc_is_the_squared_error(backend):
    agent = agent_with("bc", "Aim-v0", backend, {"actor/output/bias": np.arctanh([0.6, 0])})
    outputs, gradients = step(agent.update, {"obs": [[1], [1]], "action": [[0.1, 1], [0.6, 0]]})
    assert_allclose(outputs["loss"], (0.25 + 1) / 4, rtol=1e-5)
    assert_allclose(gradients["actor/output/bias"], [0.25 * (1 - 0.36), -0.5], rtol=1e-5)
    assert_allclose(agent.act([0]), [0.8, 10], rtol=1e-5)


def test_cql(backend):
    values = {"q_func/output/bias": [0, LN3, 50], "target_q_func/output/bias": [9, 2, 50]}
    agent = agent_with("cql", "Masked-v0", backend, values, conservative_weight=3)
    batch = CHOICES | {"next_obs": CHOICES["obs"], "next_mask": CHOICES["mask"], "weight": [1, 1]}
    outputs, gradients = step(agent.update, batch | {"reward": [0.5, 0.25], "discount": [0.5, 0]})
    # The online network chooses action 1, which the target values at 2.
    errors = np.array([LN3 - 1.5, -0.25])
    penalties = np.log(4) - np.array([LN3, 0])
    assert_allclose(outputs["loss"], np.mean(errors**2 / 2 + 3 * penalties), rtol=1e-5)
    slopes = [errors[1] / 2 - 3 * 0.25, errors[0] / 2 + 3 * 0.25, 0]
    assert_allclose(gradients["q_func/output/bias"], slopes, atol=1e-5)


def test_cql_is_linear_in_errors_beyond_delta(backend):
    agent = agent_with("cql", "Masked-v0", backend, {}, huber_delta=2)
    batch = CHOICES | {"next_obs": CHOICES["obs"], "next_mask": CHOICES["mask"], "weight": [1, 1]}
    outputs, _ = step(agent.update, batch | {"reward": [10, 1], "discount": [0, 0]})
    assert_allclose(outputs["loss"], (2 * (10 - 1) + 0.5) / 2 + 0.04 * LN2, rtol=1e-5)


#: A critic's inputs are the observation and the action's two dimensions.
CRITICS = {
    "critic1/output/weight": [[1], [2], [0]],
    "critic2/output/bias": 7,
    "target_critic1/output/weight": [[1], [4], [0]],
    "target_critic2/output/bias": 5,
    "actor/output/bias": np.arctanh([0.6, 0]),
    "target_actor/output/bias": np.arctanh(0.5),
}
BATCH = {
    "obs": [[1], [-4]],
    "action": [[0.5, 0], [-1, 1]],
    "reward": [1, 2],
    "discount": [0.5, 0.25],
    "next_obs": [[6], [0]],
    "advantage_scale": [0.25, 0.25],
    "weight": [1, 1],
}


def critics_loss(targets):
    return np.mean((np.array([[2, -6], [7, 7]]) - targets) ** 2)


def test_td3_bc(backend):
    agent = agent_with("td3_bc", "Aim-v0", backend, CRITICS, target_noise=0)
    # The target critics give the target actor's actions min(8, 5) and min(2, 5).
    assert_allclose(step(agent.update, BATCH)[0]["loss"], critics_loss([3.5, 2.5]), rtol=1e-5)
    outputs, gradients = step(agent.learner.updates["actor"], BATCH)
    # The first critic gives the actor's actions 2.2 and -2.8, so lambda is 2.5 / 2.5.
    imitation = (0.1**2 + 1.6**2 + 1) / 4
    assert_allclose(outputs["imitation_loss"], imitation, rtol=1e-5)
    assert_allclose(outputs["loss"], imitation + 0.3, rtol=1e-5)
    assert gradients.keys() == {"actor/output/weight", "actor/output/bias"}
    assert_allclose(gradients["actor/output/bias"], [(0.85 - 2) * 0.64, -0.5], rtol=1e-5)


def test_td3_bc_clips_the_noise_and_then_the_action(backend):
    noise = {"target_noise": 9, "target_noise_clip": 0.75}
    agent = agent_with("td3_bc", "Aim-v0", backend, CRITICS, **noise)
    values = agent.compile(agent.next_value, agent.generator("noise"))(obs=np.zeros((200, 1)))
    assert_allclose([values.min(), values.max()], [4 * -0.25, 4 * 1], rtol=1e-5)


@pytest.mark.parametrize(("max_weight", "first_weight"), [(100, np.e), (2, 2)])
def test_iql(backend, max_weight, first_weight):
    own = {"value/output/weight": 1, "spread/log_std": [LN2, 0]}
    settings = {"expectile": 0.8, "inverse_temperature": 2, "max_weight": max_weight}
    agent = agent_with("iql", "Aim-v0", backend, CRITICS | own, **settings)
    # V(s) is s.
    assert_allclose(step(agent.update, BATCH)[0]["loss"], critics_loss([4, 2]), rtol=1e-5)
    outputs, gradients = step(agent.learner.updates["actor"], BATCH)
    # The target critics give min(3, 5) and min(-8, 5), so the advantages are 2 and -4.
    assert_allclose(outputs["value_loss"], (0.8 * 4 + 0.2 * 16) / 2, rtol=1e-5)
    assert_allclose(gradients["value/output/bias"], [-0.8 * 2 + 0.2 * 4], rtol=1e-5)
    weights = np.array([first_weight, np.exp(-2)])
    log_probs = stats.norm([0.6, 0], [2, 1]).logpdf(BATCH["action"]).sum(axis=1)
    assert_allclose(outputs["actor_loss"], -(weights * log_probs).mean(), rtol=1e-5)
    slopes = -weights @ (np.array(BATCH["action"]) - [0.6, 0]) / [4, 1] / 2
    assert_allclose(gradients["actor/output/bias"], slopes * [0.64, 1], rtol=1e-5)
    assert {key.partition("/")[0] for key in gradients} == {"actor", "value", "spread"}


def episodes(*rewards):
    """A dataset for Aim-v0, with these rewards in each episode."""
    ends = np.concatenate([np.arange(len(x)) == len(x) - 1 for x in rewards])
    size = len(ends)
    return {
        "observations": np.zeros((size, 1)),
        "actions": np.zeros((size, 2)),
        "rewards": np.concatenate(rewards),
        "terminations": ends,
        "truncations": np.zeros(size),
    }


@pytest.mark.parametrize(
    ("rewards", "scale"), [(([1, 2], [-5], [10, 20, 15]), 3 / 50), (([1, 2], [3]), 1)]
)
def test_iql_measures_advantages_as_if_returns_spanned_the_longest_episode(rewards, scale):
    agent = find("iql")("Aim-v0", dataset=episodes(*rewards), batch_size=2, reward_offset=-1)
    agent.train(1, quiet=True)
    assert_allclose(agent.learner.draw_batch()["advantage_scale"], scale)
    stored = agent.learner.memory.columns.gather(np.arange(len(agent.learner.memory)))
    assert_allclose(stored["reward"], np.concatenate(rewards) - 1)


def test_iql_can_lower_the_actors_rate_alone_on_a_cosine(backend_name):
    def moves(**settings):
        """Adam's first step moves a bias by the learning rate."""
        own = {"dataset": episodes([1, 2], [-5]), "batch_size": 2, "lr": 0.01, "final_step": 3}
        agent = find("iql")("Aim-v0", backend=backend_name, **own | settings)
        agent.train(1, quiet=True)
        return [abs(x.state()["output/bias"]).max() for x in (agent.actor, agent.value)]

    actor, value = moves()
    assert_allclose(actor, 0.01, rtol=1e-3)
    assert_allclose(moves(actor_lr_duration=3), [0.75 * actor, value], rtol=1e-4)
    with pytest.raises(UsageError, match="raise --actor-lr-duration"):
        moves(actor_lr_duration=2)


def first_parameters(name, env, backend):
    agent = find(name)(dataset=random_play(env), backend=backend, hidden=(256, 64))
    networks = [agent.q] if name == "cql" else [agent.actor, *agent.critics]
    return [net.state() for net in networks]


@pytest.mark.parametrize(("name", "env"), [("td3_bc", "Aim-v0"), ("cql", "Masked-v0")])
def test_layers_start_uniform_within_one_over_the_root_of_their_inputs(backend, name, env):
    for state in first_parameters(name, env, backend):
        biases = []
        for layer in {key.rpartition("/")[0] for key in state}:
            weight, bias = state[f"{layer}/weight"], state[f"{layer}/bias"]
            limit = (weight.size / bias.size) ** -0.5
            assert_allclose(np.abs(weight).max(), 0.95 * limit, atol=0.05 * limit)
            assert bias.all()
            biases.extend(np.abs(bias) / limit)
        assert_allclose([np.mean(biases), max(biases)], [0.5, 0.95], atol=0.05)


def test_other_agents_start_with_zero_biases(backend):
    for state in first_parameters("iql", "Aim-v0", backend):
        biases = [values for key, values in state.items() if key.endswith("bias")]
        assert len(biases) == 3
        assert not np.concatenate(biases).any()
