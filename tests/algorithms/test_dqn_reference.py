"""The default Atari DQN against figures from a plain nnabla script."""

import json
from pathlib import Path

import numpy as np
import pytest

from twinrl.algorithms.dqn import DQN

REFERENCE = json.loads(Path(__file__).with_name("dqn_reference.json").read_text())


def our_name(name):
    *_, layer, _, kind = name.split("/")
    return f"{layer}/{'weight' if kind == 'W' else 'bias'}"


def initial_weights(rng):
    weights = {}
    for name, shape in REFERENCE["parameters"].items():
        fan_in = shape[0] if "affine" in name else np.prod(shape[1:])
        scale = 1.2 / np.sqrt(fan_in) if name.endswith("W") else 0.01
        weights[our_name(name)] = rng.standard_normal(shape) * scale
    return weights


def random_batch(rng):
    obs = rng.randint(0, 256, (8, 4, 84, 84)).astype(np.uint8)
    action, reward = rng.randint(0, 6, (8, 1))[:, 0], rng.randint(-2, 3, (8, 1))[:, 0]
    next_obs = rng.randint(0, 256, (8, 4, 84, 84)).astype(np.uint8)
    terminated = rng.randint(0, 2, (8, 1))[:, 0]
    return {
        "obs": obs,
        "action": action,
        "reward": reward.clip(-1, 1),
        "discount": 0.99 * (1 - terminated),
        "next_obs": next_obs,
        "weight": np.ones(8),
        "mask": np.ones((8, 6), bool),
        "next_mask": np.ones((8, 6), bool),
    }


def test_four_updates_match_the_reference(backend):
    agent = DQN("PongNoFrameskip-v4", backend=backend, batch_size=8)
    rng = np.random.RandomState(7)
    for network in (agent.q, agent.target):
        network.load_state(initial_weights(rng))
    for number, expected in enumerate(REFERENCE["updates"], 1):
        before = agent.q.state()
        loss = agent.update(random_batch(rng), agent.config.lr)["loss"]
        after, gradients = agent.q.state(), agent.update.gradients()
        assert loss == pytest.approx(expected["loss"], rel=1e-4)
        for name, norm in expected["clipped_gradient_norm"].items():
            gradient = gradients[f"q_func/{our_name(name)}"].astype(np.float64)
            assert np.linalg.norm(gradient) == pytest.approx(norm, rel=1e-4), name
        for name, norm in expected["step_norm"].items():
            step = after[our_name(name)].astype(np.float64) - before[our_name(name)]
            assert np.linalg.norm(step) == pytest.approx(norm, rel=1e-4), name
        if number == 2:
            agent.target.follow(agent.q)


def test_the_default_clips_each_tensor_to_norm_10(backend):
    agent = DQN("PongNoFrameskip-v4", backend=backend, batch_size=8)
    rng = np.random.RandomState(7)
    before = {name: 1.5 * value for name, value in initial_weights(rng).items()}
    agent.q.load_state(before)
    before = agent.q.state()
    agent.update(random_batch(rng), agent.config.lr)
    norms = {}
    for name, after in agent.q.state().items():
        gradient = agent.update.gradients()[f"q_func/{name}"].astype(np.float64)
        norms[name] = np.linalg.norm(gradient)
        gradient *= min(1, 10 / norms[name])
        step = 2.5e-4 * gradient / (np.sqrt(0.05 * gradient**2) + 1e-2)
        assert np.linalg.norm(before[name] - after - step) < 1e-4 * np.linalg.norm(step), name
    assert min(norms.values()) < 10 < max(norms.values())
