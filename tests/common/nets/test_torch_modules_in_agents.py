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
from twinrl.errors import UsageError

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


class Sorting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(36, 8), nn.BatchNorm1d(8), nn.Dropout(0.2))

    def forward(self, obs):
        return self.layers(obs.flatten(1)).sort(1).values


class Strided(Sorting):
    """Only its shapes show that it cannot be converted."""

    def forward(self, obs):
        return self.layers(obs.flatten(1))[:, ::2]


@pytest.mark.parametrize(
    ("name", "kind", "more"),
    [("dqn", Sorting, {}), ("sac", Strided, {}), ("ppo", Sorting, {"policy_lag": 1})],
)
def test_a_tied_module_trains_and_resumes_exactly(name, kind, more, caplog):
    tied = twinrl.from_torch(kind())
    with find(name)(**settings_of(name, tied, **more)) as unbroken:
        first = unbroken.builder.networks[0].state()["module/layers/0/weight"]
        unbroken.train(quiet=True)
        assert caplog.text.count("tied to torch") == 1
        assert (unbroken.builder.networks[0].state()["module/layers/0/weight"] != first).any()
        with find(name)(**settings_of(name, tied, **more)) as stopped:
            stopped.train(40, logdir="run", quiet=True)
        with pytest.raises(UsageError, match="network="):
            twinrl.load("run")
        torch.manual_seed(5)
        with twinrl.resume("run", network=twinrl.from_torch(kind()), final_step=70) as resumed:
            for ours, theirs in zip(resumed.policy.networks, unbroken.policy.networks, strict=True):
                assert_equal(ours.state(), theirs.state())
            assert_equal(resumed.update.state(), unbroken.update.state())


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda make: make(backend="nnabla"), marks=pytest.mark.nnabla),
        lambda make: make().export("policy.onnx"),
        lambda make: make(compile=True),
    ],
)
def test_what_a_tied_module_cannot_do_is_refused_with_its_line(use):
    def make(**changes):
        return find("dqn")(**settings_of("dqn", twinrl.from_torch(Sorting()), **changes))

    with pytest.raises(UsageError, match=r"tied to torch(.|\n)*in_agents.py:\d+: .*sort"):
        use(make)
