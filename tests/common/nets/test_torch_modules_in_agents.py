"""A module with batch norm, dropout and max-pooling, through whole algorithms."""

import numpy as np
import pytest
import torch
import toy_envs
from numpy.testing import assert_array_equal, assert_equal
from short_runs import PIXELS, short
from torch import nn

import twinrl
from twinrl.algorithms import find
from twinrl.backends.imported.network import TracedNetwork
from twinrl.common.commands.parity import compare_steps

ALGORITHMS = {"dqn": {"double": True}, "ppo": {}, "sac": {"env_kwargs": {"continuous": True}}}


@pytest.fixture(scope="module")
def body():
    torch.manual_seed(0)
    return twinrl.from_torch(
        nn.Sequential(
            *(nn.Conv2d(1, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(27, 8), nn.BatchNorm1d(8), nn.ReLU()),
        )
    )


def settings_of(name, body, **changes):
    return short(name, **PIXELS | ALGORITHMS[name] | changes, network=body)


@pytest.mark.nnabla
@pytest.mark.parametrize("lowering", ["nnabla-blas", "nnabla-stock"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_backends_agree(make_backend, monkeypatch, body, name, lowering):
    monkeypatch.setattr(toy_envs, "converted", body, raising=False)
    backends = make_backend("torch"), make_backend(lowering)
    comparison = compare_steps(find(name), settings_of(name, "toy_envs:converted"), backends, 8)
    assert not comparison.failures
    assert any(tensor.endswith("running_var") for _, tensor in comparison.worst)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_run_resumes_exactly_from_the_description_alone(backend_name, body, name):
    settings = settings_of(name, body, backend=backend_name)
    unbroken = find(name)(**settings)
    unbroken.train(quiet=True)
    find(name)(**settings).train(40, logdir="run", quiet=True)
    described = TracedNetwork.from_description(body.description())
    resumed = twinrl.resume("run", network=described, final_step=70, quiet=True)
    assert_equal(resumed.state(), unbroken.state())


@pytest.mark.parametrize("file_name", ["weights.h5", "weights.safetensors"])
def test_weights_files_hold_the_running_statistics(body, file_name):
    trained, fresh = (find("dqn")(**settings_of("dqn", body)) for _ in range(2))
    trained.train(quiet=True)
    trained.export("weights.h5", "h5")
    trained.save("weights.safetensors")
    fresh.load(file_name)
    assert np.all(fresh.q.state()["module/1/running_mean"] != 0)
    assert_equal(fresh.q.state(), trained.q.state())
    obs = trained.make_env().reset(seed=0)[0]
    assert_array_equal(fresh.q_values(obs), trained.q_values(obs))
