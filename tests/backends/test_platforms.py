"""What differs on other systems and in other releases, as far as it can be seen from here."""

import configparser
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from differentiate import value_and_gradients
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from packaging.requirements import Requirement
from short_runs import PIXELS, short

from twinrl.algorithms import find
from twinrl.backends import Spec, ops
from twinrl.backends.availability import why_nnabla_is_missing
from twinrl.backends.graph import trace

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("system", "sys_platform", "machine", "python", "cause"),
    [
        ("Darwin", "darwin", "arm64", (3, 10), "macOS on arm64, with any Python"),
        ("Darwin", "darwin", "arm64", (3, 12), "macOS on arm64, with any Python"),
        ("Linux", "linux", "aarch64", (3, 10), "Linux on aarch64, with any Python"),
        ("Linux", "linux", "x86_64", (3, 12), "does not exist for Python 3.12"),
        ("Linux", "linux", "x86_64", (3, 10), "is not installed"),
        ("Windows", "win32", "AMD64", (3, 10), "is not installed"),
    ],
)
def test_the_real_cause_of_a_missing_nnabla_is_named(system, sys_platform, machine, python, cause):
    assert cause in why_nnabla_is_missing(system, machine, python)
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    (line,) = (x for x in setup["options"]["install_requires"].splitlines() if "nnabla" in x)
    place = {"sys_platform": sys_platform, "platform_machine": machine}
    is_required = Requirement(line).marker.evaluate(place | {"python_version": f"3.{python[1]}"})
    assert is_required == (cause == "is not installed")


@pytest.mark.parametrize(
    ("platform", "has_nnabla"),
    [("Linux-x86_64", True), ("Linux-aarch64", False), ("Darwin-arm64", False)],
)
def test_make_needs_nnabla_only_where_it_exists(platform, has_nnabla):
    command = ["make", "--dry-run", "-C", ROOT, "demo", "test", f"PLATFORM={platform}"]
    planned = subprocess.check_output(command, text=True)
    assert "twinrl ppo" in planned
    assert ("twinrl parity" in planned, "--require-nnabla" in planned) == (has_nnabla, has_nnabla)


@pytest.mark.nnabla
def test_nnabla_trains_the_same_without_addresses(monkeypatch):
    """That is how it reaches its arrays on Windows."""
    from twinrl.backends.nnabla import memory

    def trained():
        agent = find("dqn")(**short("dqn", **PIXELS), backend="nnabla")
        agent.train(quiet=True)
        assert agent.update.count > 5
        return agent.q.state(), agent.update.state()

    expected = trained()
    monkeypatch.setattr(memory, "HAS_WHOLE_ADDRESSES", False)
    assert_equal(trained(), expected)


@pytest.mark.nnabla
def test_a_join_on_nnabla_has_a_gradient_among_its_first_two_inputs(make_backend):
    """On CUDA, nnabla would otherwise skip its backward pass."""
    import nnabla as nn

    from twinrl.backends.nnabla.lowering import to_variables

    def join(x):
        return ops.concatenate([*(ops.constant([n]) for n in (1, 2, 3)), x], 0)

    graph = trace(join, {"x": Spec((2,))})
    variables = to_variables(graph, {graph.feeds[0]: nn.Variable((2,), need_grad=True)}, {})
    assert any(x.need_grad for x in variables[graph.nodes[-1]].parent.inputs[:2])
    value, (gradient,) = value_and_gradients(
        make_backend("nnabla-stock"), join, np.float32([4, 5]), weighted=False
    )
    assert_array_equal(value, [1, 2, 3, 4, 5])
    assert_array_equal(gradient, [1, 1])


WITHOUT_PRIVATE_CALLS = """
import json, sys
import numpy as np, torch

del torch._fused_adam_, torch._foreach_copy_, torch._foreach_lerp_, torch._foreach_mul
del torch.cpu._is_avx512_bf16_supported, torch.utils._python_dispatch.TorchDispatchMode
from twinrl.algorithms.dqn import DQN
from twinrl.backends import get_backend

assert get_backend("torch", precision="bf16").precision == "float32"
agent = DQN(**json.loads(sys.argv[1]))
agent.train(quiet=True)
np.savez("target.npz", **agent.target.state())
"""


def test_torch_trains_the_same_without_its_private_calls():
    settings = short("dqn", optimizer="adam", clip_norm=0.01, tau=0.5)
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_CALLS, json.dumps(settings)], check=True)
    agent = find("dqn")(**settings)
    untrained = agent.target.state()
    agent.train(quiet=True)
    with np.load("target.npz") as found:
        for name, expected in agent.target.state().items():
            assert abs(expected - untrained[name]).max() > 1e-3
            assert_allclose(found[name], expected, atol=1e-5)
