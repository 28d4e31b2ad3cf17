"""The losses of TQC, CrossQ, TD7 and DroQ: on worked numbers, and against sb3-contrib."""

import copy

import numpy as np
import pytest
import sb3_contrib
import torch
from numpy.testing import assert_allclose, assert_equal
from short_runs import short
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from worked import SAMPLE, agent_with, step

from twinrl.algorithms import find
from twinrl.backends import Network
from twinrl.errors import UsageError

#: With these the policy all but always takes the action 0, and its entropy counts for nothing.
CERTAIN = {"actor/output/bias": [0, 0, -20, -20]}
COLD = {"temperature": 1e-12, "learn_temperature": False}


def test_tqc_drops_the_highest_of_the_pooled_quantiles(backend):
    parameters = CERTAIN | {
        "target_critic1/output/bias": [20, 4],
        "target_critic2/output/bias": [30, 0],
        "critic1/output/bias": [1, 3],
        "critic2/output/bias": [2, 2],
        "critic2/output/weight": [[0], [1e-6], [0]],
    }
    settings = {"num_quantiles": 2, "dropped_quantiles": 1} | COLD
    agent = agent_with("tqc", "Aim-v0", backend, parameters, **settings)
    outputs, gradients = step(agent.update, **SAMPLE)
    # 0 and 4 are kept, so the targets are 1 and 3. Quantiles are at the fractions 1/4 and 3/4.
    first, second = 1.5 / 4 + 1.5 / 4, 0.5 * (3 / 4 + 1 / 4) + 0.5 * (1 / 4 + 3 / 4)
    assert_allclose(outputs["loss"], (first + second) / 8, rtol=1e-5)
    assert_allclose(gradients["critic1/output/bias"], [-1 / 32, 1 / 32], rtol=1e-5)
    assert_allclose(gradients["critic2/output/bias"], [1 / 16, -1 / 16], rtol=1e-5)
    assert_allclose(step(agent.learner.updates["actor"], obs=[1])[0]["loss"], -2, rtol=1e-5)
    assert_allclose(agent.state_values([1]), 2, rtol=1e-5)


def test_crossq_normalises_both_ends_of_a_step_together(backend):
    parameters = CERTAIN | {
        "critic1/output_renorm/scale": 1,
        "critic1/output/weight": [[1], [0], [0]],
        "critic2/output/bias": 7,
    }
    agent = agent_with("crossq", "Aim-v0", backend, parameters, batch_size=2, **COLD)
    batch = {name: [value, value] for name, value in SAMPLE.items()}
    loss = agent.update(batch, lr=0)["loss"]
    # The observations 1, 1, 6 and 6 have the mean 3.5 and the variance 25/3.
    z = 2.5 / np.sqrt(25 / 3 + 1e-3)
    target = 1 + z / 2
    assert_allclose(loss, ((-z - target) ** 2 + (7 - target) ** 2) / 2, rtol=1e-5)
    assert_allclose(agent.critics[0].state()["output_renorm/mean"], [0.035, 0.0025, 0], atol=1e-7)
    assert not [
        net for net in agent.builder.parts.of_type(Network) if net.name.startswith("target")
    ]


#: Every embedding is (1.5, -0.5), or that times the generation, and every critic is a constant.
TD7 = {
    "newest_encoder/state_output/bias": [3, -1],
    "newest_encoder/joint_output/bias": [0.5, 1.5],
    "encoder/joint_output/bias": [10, 0],
    "target_encoder/joint_output/bias": [2, 0],
    # A critic reads its own two numbers, then the action's embedding, then the state's.
    "target_critic1/output/weight": [[0], [0], [3], [0], [0], [0]],
    "target_critic2/output/bias": 50,
    "critic1/output/weight": [[0], [0], [0.35], [0], [0], [0]],
    "critic2/output/bias": 7,
}


@pytest.mark.parametrize(("highest", "target"), [(9, 1 + 6 / 2), (4, 1 + 4 / 2)])
def test_td7_clips_the_next_value_to_the_targets_seen_before(backend, highest, target):
    parameters = TD7 | {"target_value_range/high": highest}
    agent = agent_with("td7", "Aim-v0", backend, parameters, embedding_size=2)
    outputs, gradients = step(agent.update, **SAMPLE)
    # The critics give 3.5 and 7, and the encoder is off by (-1, 2).
    assert_allclose(outputs["loss"], 0.5 * 0.5**2 + (7 - target - 0.5) + 2.5, rtol=1e-5)
    assert_allclose(outputs["priority"], [7 - target], rtol=1e-5)
    assert_allclose(gradients["newest_encoder/joint_output/bias"], [-1, 2], rtol=1e-5)
    assert_allclose(gradients["critic2/output/bias"], [1], rtol=1e-5)
    assert not [name for name in gradients if name.startswith("encoder")]
    assert_allclose([agent.value_range.state()[x] for x in ("low", "high")], [[0], [target]])
    assert_allclose(
        step(agent.learner.updates["actor"], obs=[1])[0]["loss"], -(3.5 + 7) / 2, rtol=1e-5
    )


def test_td7_has_priorities_from_one_up_and_no_importance_weights(backend):
    agent = agent_with("td7", "Aim-v0", backend, {"critic1/output/bias": 0.5}, embedding_size=2)
    assert_allclose(step(agent.update, **SAMPLE | {"reward": 0.25})[0]["priority"], [1])
    agent = find("td7")(**short("td7"))
    agent.train(quiet=True)
    assert np.ptp(agent.learner.memory.priorities.state()["leaves"]) > 0
    assert_equal(agent.learner.draw_batch()["weight"], 1)


def test_td7_moves_each_encoder_on_by_one_generation():
    agent = find("td7")(**short("td7", target_delay=2, update_interval=1))
    newest = []
    for updates in (2, 4):
        while agent.update.count < updates:
            agent.train(agent.step + 1, quiet=True)
        newest.append(agent.newest_encoder.state())
    agent.train(agent.step + 1, quiet=True)
    assert_equal([agent.target_encoder.state(), agent.encoder.state()], newest)
    assert (agent.newest_encoder.state()["joint_fc1/bias"] != newest[1]["joint_fc1/bias"]).any()


def test_droq_drops_units_in_targets_and_for_the_actor_but_not_in_answers():
    agent = find("sac")("Aim-v0", preset="droq", hidden=(64,), critic_dropout=0.5, **COLD)
    state = agent.actor.state()
    state["output/weight"][:], state["output/bias"][:] = 0, [0.5, 0.5, -20, -20]
    agent.actor.load_state(state)
    obs = np.ones((8, 1))
    assert np.ptp(agent.compile(agent.next_value, agent.generator("noise"))(obs=obs)) > 0.01
    actor_loss = agent.compile(lambda obs: agent.actor_loss(obs)["loss"], agent.generator("noise"))
    assert abs(actor_loss(obs=obs) - actor_loss(obs=obs)) > 1e-3
    assert np.ptp(agent.state_values(obs)) < 1e-6


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tqc", {"num_quantiles": 2}, "must be below --num-quantiles"),
        ("crossq", {"tau": 0.1}, "--tau has no effect in crossq"),
        ("crossq", {"batch_size": 1}, "at least 2"),
        ("xqc", {"batch_size": 1}, "at least 2"),
        ("td7", {"importance_exponent": 1}, "--importance-exponent has no effect in td7"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        find(name)(**settings)


def copy_layers(network, modules, names):
    """Give `network` the weights of torch's layers, which come in the order of `names`."""
    state = network.state()
    layers = [module for module in modules if list(module.parameters())]
    for name, layer in zip(names, layers, strict=True):
        arrays = {key: x.numpy() for key, x in layer.state_dict().items()}
        if "weight" in arrays:
            own = {"weight": arrays["weight"].T, "bias": arrays["bias"]}
        else:
            own = {"mean": arrays["ra_mean"], "variance": arrays["ra_var"]}
            own |= {"scale": arrays["scale"], "bias": arrays["bias"]}
        state |= {f"{name}/{key}": x for key, x in own.items()}
    network.load_state(state)


def with_weights_of(peer, name, backend):
    agent = find(name)("Pendulum-v1", backend=backend, hidden=(16,), batch_size=32, temperature=0.3)
    names = ["joint_fc1", "output"]
    if name == "crossq":
        names = ["joint_fc1_renorm", "joint_fc1", "output_renorm", "output"]
    pairs = list(zip(agent.critics, peer.critic.q_networks, strict=True))
    if name == "tqc":
        pairs += zip(agent.target_critics, peer.critic_target.q_networks, strict=True)
    for critic, modules in pairs:
        copy_layers(critic, modules, names)
    output = torch.nn.Linear(16, 2)
    heads = peer.actor.mu.state_dict(), peer.actor.log_std.state_dict()
    output.load_state_dict({key: torch.cat([x[key] for x in heads]) for key in heads[0]})
    actor_names = names if name == "crossq" else ["fc1", "output"]
    copy_layers(agent.actor, [*peer.actor.latent_pi, output], actor_names)
    return agent


@pytest.mark.parametrize("name", ["tqc", "crossq"])
def test_the_losses_are_those_of_sb3_contrib(name, backend, monkeypatch):
    shared = {"learning_rate": 0.0, "ent_coef": "auto_0.3", "policy_kwargs": {"net_arch": [16]}}
    if name == "tqc":
        peer = sb3_contrib.TQC("MlpPolicy", "Pendulum-v1", seed=0, buffer_size=1, **shared)
    else:
        peer = sb3_contrib.CrossQ("MlpPolicy", "Pendulum-v1", seed=0, policy_delay=1, **shared)
    with torch.no_grad():
        for parameter in peer.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        # Its log-probabilities are approximate where tanh saturates, so keep the actions small.
        for head in (peer.actor.mu, peer.actor.log_std):
            head.weight *= 0.2
        peer.actor.log_std.bias -= 1
    agent = with_weights_of(peer, name, backend)

    rng = np.random.default_rng(0)
    obs, next_obs = rng.standard_normal((2, 32, 3), np.float32)
    action, reward = rng.uniform(-1, 1, (2, 32, 1)).astype(np.float32)
    ended = np.float32(rng.random((32, 1)) < 0.2)
    samples = ReplayBufferSamples(*map(torch.tensor, (obs, action, next_obs, ended, reward)))
    monkeypatch.setattr(peer.replay_buffer, "sample", lambda *_, **__: samples)
    # Both get the same noise. TQC draws the actor's before the critics' there.
    draws = list(
        torch.tensor(
            copy.deepcopy(agent.generator("noise")).standard_normal((2, 32, 1), np.float32)
        )
    )
    draws = draws[::-1] if name == "tqc" else draws
    monkeypatch.setattr(
        torch.distributions.Normal, "rsample", lambda x: x.loc + x.scale * draws.pop(0)
    )
    peer.set_logger(Logger(None, []))
    peer.train(gradient_steps=1, batch_size=32)

    batch = {"obs": obs, "action": action, "reward": reward[:, 0], "next_obs": next_obs}
    batch |= {"discount": 0.99 * (1 - ended[:, 0]), "weight": np.ones(32)}
    critic, actor = agent.update(batch, lr=0), agent.learner.updates["actor"]({"obs": obs}, lr=0)
    found = critic["loss"], actor["actor_loss"], actor["temperature_loss"]
    expected = [
        peer.logger.name_to_value[f"train/{x}_loss"] for x in ("critic", "actor", "ent_coef")
    ]
    assert_allclose(found, expected, rtol=1e-4)
    slopes = peer.actor.mu.weight.grad.numpy().T
    assert_allclose(
        agent.learner.updates["actor"].gradients()["actor/output/weight"][:, :1], slopes, atol=1e-5
    )
