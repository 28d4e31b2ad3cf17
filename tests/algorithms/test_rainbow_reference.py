"""Data-efficient Rainbow's update, with all of its parts at once, against plain torch."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from twinrl.algorithms.rainbow import Rainbow
from twinrl.backends import Tensor, ops

ATOMS, ACTIONS, BATCH = torch.linspace(-10, 10, 51), 14, 8
ROWS = torch.arange(BATCH)


@pytest.fixture
def drawn(monkeypatch):
    """The latest draw of each noise, by the order in which the graphs asked for them."""
    draws, numbers = {}, itertools.count()

    def normal(shape):
        number = next(numbers)

        def draw(rng, shape, dtype):
            draws[number] = rng.standard_normal(shape, dtype)
            return draws[number]

        return Tensor("noise", [], shape, "float32", draw=draw)

    monkeypatch.setattr(ops, "normal", normal)
    return draws


def log_probabilities(weights, obs, noises):
    def noisy(name, x):
        before, after = next(noises), next(noises)
        weight = weights[f"{name}/weight"] + weights[f"{name}/weight_sigma"] * before.T * after
        return x @ weight + weights[f"{name}/bias"] + weights[f"{name}/bias_sigma"] * after

    x = obs / 255
    for name in ("conv1", "conv2"):
        x = torch.conv2d(x, weights[f"{name}/weight"], weights[f"{name}/bias"], stride=5).relu()
    advantages = noisy("output", noisy("fc1", x.flatten(1)).relu()).view(BATCH, ACTIONS, -1)
    value = noisy("value_output", noisy("value_fc1", x.flatten(1)).relu()).view(BATCH, 1, -1)
    return (value + advantages - advantages.mean(1, keepdim=True)).log_softmax(2)


def cross_entropy(online, target, batch, noises):
    now = log_probabilities(online, batch["obs"], noises)[ROWS, batch["action"]]
    with torch.no_grad():
        later = log_probabilities(target, batch["next_obs"], noises).exp()
        best = (log_probabilities(online, batch["next_obs"], noises).exp() @ ATOMS).argmax(1)
        returns = (batch["reward"][:, None] + batch["discount"][:, None] * ATOMS).clamp(-10, 10)
        shares = (1 - (returns[:, None] - ATOMS[:, None]).abs() / 0.4).clamp(min=0)
        projected = (shares * later[ROWS, best][:, None]).sum(2)
    return -(projected * now).sum(1)


def random_batch(rng):
    obs, next_obs = rng.integers(256, size=(2, BATCH, 4, 84, 84), dtype=np.uint8)
    return {
        "obs": obs,
        "action": rng.integers(ACTIONS, size=BATCH),
        "reward": 3 * rng.random(BATCH, np.float32),
        "discount": np.float32(0.99**20) * (rng.random(BATCH) < 0.8),
        "next_obs": next_obs,
        "weight": rng.random(BATCH, np.float32),
        "mask": np.ones((BATCH, ACTIONS), bool),
        "next_mask": np.ones((BATCH, ACTIONS), bool),
    }


def as_tensors(arrays):
    return {name: torch.tensor(array) for name, array in arrays.items()}


def test_four_updates_match_the_reference(backend, drawn):
    agent = Rainbow(
        "KungFuMasterNoFrameskip-v4", preset="atari-100k", backend=backend, batch_size=BATCH
    )
    rng, first = np.random.default_rng(0), agent.q.state()
    # A target that differs shows which network chooses the next action.
    agent.target.load_state({name: -array for name, array in first.items()})
    online, target = as_tensors(first), as_tensors(agent.target.state())
    adam = torch.optim.Adam([x.requires_grad_() for x in online.values()], lr=1e-4, eps=1.5e-4)
    for _ in range(4):
        batch = random_batch(rng)
        priority = agent.update(batch, agent.config.lr)["priority"]
        noises = (torch.tensor(np.sign(x) * np.sqrt(abs(x))) for _, x in sorted(drawn.items()))
        batch = as_tensors(batch)
        expected = cross_entropy(online, target, batch, noises)
        adam.zero_grad()
        (batch["weight"] * expected).mean().backward()
        adam.step()
        assert_allclose(priority, expected.detach(), rtol=1e-5)
    for name, array in agent.q.state().items():
        expected = online[name].detach().numpy()
        assert np.linalg.norm(array - expected) < 1e-3 * np.linalg.norm(expected - first[name])
