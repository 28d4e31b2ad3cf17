import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

from twinrl.backends import Function, Network, Spec
from twinrl.common.nets.impala import impala, impala_convolutions
from twinrl.errors import UsageError


def network(backend, forward, *shape):
    return Network(backend, "net", forward, [Spec((None, *shape))], np.random.default_rng(0))


def reference(weights, x):
    def conv(name, x):
        return F.conv2d(x, weights[f"{name}/weight"], weights[f"{name}/bias"], padding=1)

    for stage in ("stage1", "stage2", "stage3"):
        x = F.max_pool2d(conv(f"{stage}/conv", x), 3, 2, 1)
        for block in (f"{stage}/block1", f"{stage}/block2"):
            x = x + conv(f"{block}/conv2", conv(f"{block}/conv1", x.relu()).relu())
    return (x.relu().flatten(1) @ weights["fc1/weight"] + weights["fc1/bias"]).relu()


def test_it_computes_the_network_of_the_paper(backend):
    net = network(backend, impala, 3, 17, 10)
    x = np.random.default_rng(1).random((2, 3, 17, 10), np.float32)
    weights = {name: torch.from_numpy(array) for name, array in net.state().items()}
    found = Function(backend, lambda x: net(x), {"x": Spec(x.shape)})(x=x)
    assert_allclose(found, reference(weights, torch.from_numpy(x)), rtol=1e-4, atol=1e-5)
    assert [net.shapes[f"stage{n}/conv/bias"] for n in (1, 2, 3)] == [(16,), (32,), (32,)]
    assert net.shapes["fc1/weight"] == (32 * 3 * 2, 256)


def test_the_convolutions_take_a_prefix_and_the_smallest_image(make_backend):
    net = network(make_backend("torch"), lambda *a: impala_convolutions(*a, "eye/"), 1, 1, 1)
    assert len(net.shapes) == 30
    assert all(name.startswith("eye/stage") for name in net.shapes)


def test_anything_but_an_image_is_refused(make_backend):
    with pytest.raises(UsageError, match=r"takes images, not observations of shape \(4,\)"):
        network(make_backend("torch"), impala, 4)
    with pytest.raises(UsageError, match="of several parts"):
        network(make_backend("torch"), lambda layers, x: impala(layers, {"eye": x}), 1, 8, 8)
