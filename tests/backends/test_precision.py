"""bfloat16 on torch. Processors that lack it emulate it, so its path is tested everywhere."""

import numpy as np
import pytest

from twinrl.backends import Adam, Network, Spec, Update, get_backend, ops
from twinrl.backends.lockstep import relative_difference
from twinrl.backends.torch import backend as torch_backend


def dense(layers, x):
    return layers.dense("large", x.to_float().reshape(4, -1) / 255, 256)


def convolved(layers, x):
    return layers.conv("large", x.to_float() / 255, 4, 3).reshape(4, -1)


@pytest.mark.parametrize("large_layer", [dense, convolved])
def test_large_layers_are_rounded_and_weights_stay_float32(monkeypatch, large_layer):
    monkeypatch.setattr(torch_backend, "_has_bf16", lambda device: True)
    spec = Spec((4, 2, 8, 8), "uint8")
    pixels = np.random.default_rng(0).integers(256, size=spec.shape, dtype=np.uint8)

    def forward(layers, x):
        return layers.dense("output", ops.tanh(large_layer(layers, x)), 1)

    def gradient(precision):
        backend = get_backend("torch", threads=1, precision=precision)
        net = Network(backend, "net", forward, [spec], np.random.default_rng(0))
        update = Update(lambda x: {"loss": net(x).mean()}, {"x": spec}, [net], Adam())
        update({"x": pixels}, lr=0.1)
        assert (backend.precision, net.state()["large/weight"].dtype) == (precision, np.float32)
        return update.gradients()["net/large/weight"]

    # bfloat16 keeps 8 bits of a number.
    assert 1e-4 < relative_difference(gradient("bf16"), gradient("float32")) < 2e-2


def test_without_the_hardware_it_is_refused_but_a_stored_run_goes_on(monkeypatch, twinrl):
    line = "dqn --env CartPole-v1 --precision bf16 --final-step 5 --evaluate-interval 0"
    monkeypatch.setattr(torch_backend, "_has_bf16", lambda device: True)
    assert twinrl(f"{line} --logdir run").status == 0
    monkeypatch.setattr(torch_backend, "_has_bf16", lambda device: False)
    status, _, err = twinrl(line)
    assert (status, "--precision bf16 has no effect" in err) == (2, True)
    assert "updates are in float32" in twinrl("resume run --final-step 9").out
