"""torch on CUDA against torch on the CPU. `make gpu` runs these."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from recorded import with_its_needs
from torch import nn

import twinrl
from twinrl.algorithms import ALGORITHMS, find
from twinrl.backends import get_backend
from twinrl.common.commands.parity import compare_steps


@pytest.fixture(autouse=True)
def _needs_a_gpu(pytestconfig):
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("needs a GPU, and --gpu")


def small_env(name):
    return "CartPole-v1" if find(name).action_kinds[0] == "discrete" else "Pendulum-v1"


PONG = {"env": "PongNoFrameskip-v4", "threads": 1}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"env": small_env(name)}) for name in ALGORITHMS),
        ("dqn", PONG),
        ("sac", {"env": "CartPole-v1"}),
        ("ppo", PONG | {"preset": "fast"}),
        ("ppo", {"env": "CartPole-v1", "recurrent": "lstm"}),
        ("afterstate", {"n_tuples": True, "symmetries": False}),
    ],
)
def test_parity_with_the_cpu(name, settings):
    backends = get_backend("torch", threads=1), get_backend("torch", gpu=0, threads=1)
    comparison = compare_steps(find(name), with_its_needs(name, settings, 200), backends, 10)
    print(f"largest difference: {max(comparison.worst.values()):.1e}")
    assert comparison.updates >= 10
    assert not comparison.failures


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rainbow", PONG | {"update_start": 100, "buffer_size": 1000}),
        ("dqn", PONG | {"update_start": 100, "precision": "bf16"}),
        ("ppo", PONG | {"preset": "fast", "rollout_steps": 64}),
        ("sac", {"env": "Pendulum-v1", "update_start": 130}),
        ("xqc", {"env": "Pendulum-v1", "update_start": 130}),
    ],
)
def test_a_run_resumes_exactly_and_moves_to_the_cpu(name, settings, tmp_path):
    stopped, whole = (find(name)(gpu=True, evaluate_interval=0, **settings) for _ in range(2))
    stopped.train(157, logdir=tmp_path, quiet=True)
    whole.train(300, quiet=True)
    assert_equal(twinrl.resume(tmp_path, final_step=300, quiet=True).state(), whole.state())
    assert twinrl.resume(tmp_path, final_step=330, gpu=False, quiet=True).step == 330


def test_a_module_that_is_tied_to_torch_computes_in_full_float32():
    """Left to itself, cuDNN rounds the factors of a convolution to 10 bits."""
    layers = [nn.Conv2d(4, 64, 8, 4), nn.Conv2d(64, 64, 3, dilation=2), nn.Flatten()]
    network = twinrl.from_torch(nn.Sequential(*layers))
    frames = np.random.default_rng(0).integers(256, size=(32, 4, 84, 84), dtype=np.uint8)
    on_cpu, on_gpu = (
        find("dqn")(**PONG, network=network, gpu=gpu).q_values(frames) for gpu in (False, True)
    )
    assert_allclose(on_gpu, on_cpu, atol=2e-5 * abs(on_cpu).max())
