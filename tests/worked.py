"""Agents without hidden layers, whose losses can be worked out by hand."""

import numpy as np

from twinrl.algorithms import find
from twinrl.backends import Network

#: A step in Aim-v0.
SAMPLE = {
    "obs": [1],
    "action": [0.5, 0],
    "reward": 1,
    "discount": 0.5,
    "next_obs": [6],
    "weight": 1,
}


def agent_with(name, env, backend, parameters, **settings):
    """Parameters are zero unless given."""
    plain = {"hidden": (), "batch_size": 1, "num_envs": 1, "clip_norm": 0, "normalize_obs": False}
    agent = find(name)(env, backend=backend, **plain | settings)
    for net in agent.builder.parts.of_type(Network):
        if net.name != "temperature":
            given = {k: parameters.get(f"{net.name}/{k}", 0) for k in net.state()}
            net.load_state({k: np.broadcast_to(given[k], x.shape) for k, x in net.state().items()})
    return agent


def step(update, **sample):
    outputs = update({name: [value] for name, value in sample.items()}, lr=0)
    return outputs, update.gradients()
