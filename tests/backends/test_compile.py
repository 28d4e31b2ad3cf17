"""Inductor's whole steps against the plain path. Each graph takes seconds, so few carry much."""

import numpy as np
import pytest
from differentiate import constant_network, upstream
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import STEPS

from twinrl.backends import (
    Adam,
    CenteredRMSprop,
    ClipNorm,
    Function,
    Network,
    RMSprop,
    Spec,
    Update,
    get_backend,
    ops,
)
from twinrl.errors import NonFiniteError, UsageError


def torch_backend(compile, **options):
    return get_backend("torch", **{"threads": 1, **options}, compile=compile)


class Learner:
    """Wide and thin products, a buffer, a target and outputs of each dtype."""

    def __init__(self, backend, optimizer, clip):
        def forward(layers, x):
            hidden = ops.relu(layers.dense("wide", ops.tanh(layers.dense("first", x, 128)), 256))
            seen = layers.buffer("seen", (3,), lambda _, shape: np.zeros(shape))
            layers.assign(seen, seen + x.mean(axis=0))
            return layers.dense("last", hidden, 2)

        def loss(x, action):
            values = self.network(x)
            errors = ops.take(values, action) - self.target(x).max(axis=1) - 1
            best = values.argmax(axis=1)
            return {"loss": ops.huber(errors).mean(), "best": best, "above": errors > 0}

        rng = np.random.default_rng(0)
        self.network = Network(backend, "net", forward, [Spec((1, 3))], rng)
        self.target = self.network.copy("target")
        inputs = {"x": Spec((128, 3)), "action": Spec((128,), "int64")}
        following = {"targets": [(self.target, self.network)], "tau": 0.25}
        self.update = Update(loss, inputs, [self.network], optimizer, clip, **following)

    def arrays(self):
        parts = self.network.state(), self.target.state(), self.update.state()["slots"]
        return [array for part in parts for array in part.values()]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.compile)


@pytest.mark.parametrize(
    ("optimizer", "clip", "threads"),
    [
        (Adam(eps=1e-3), ClipNorm(0.1), 1),
        slow(RMSprop(eps=1e-2), ClipNorm(0.05, per_tensor=True), 2),
        slow(CenteredRMSprop(), None, 1),
    ],
)
def test_a_whole_step_matches_the_plain_one_and_is_refused_if_not_finite(optimizer, clip, threads):
    plain, compiled = (
        Learner(torch_backend(compile, threads=threads), optimizer, clip) for compile in (0, 1)
    )
    rng = np.random.default_rng(1)
    for step in range(1, 5):
        batch = {"x": rng.standard_normal((128, 3)), "action": rng.integers(2, size=128)}
        expected, found = (learner.update(batch, 0.01 / step) for learner in (plain, compiled))
        assert_allclose(found["loss"], expected["loss"], rtol=1e-5)
        for name in ("best", "above"):
            assert_array_equal(found[name], expected[name], strict=True)
        assert not clip or plain.update.gradient_norm > clip.limit
        assert compiled.update.gradient_norm == pytest.approx(plain.update.gradient_norm, 1e-5)
        for name, gradient in plain.update.gradients().items():
            assert_allclose(compiled.update.gradients()[name], gradient, rtol=1e-4, atol=1e-6)
        for ours, theirs in zip(compiled.arrays(), plain.arrays(), strict=True):
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)

    before = compiled.arrays()
    batch["x"][5, 1] = np.nan
    with pytest.raises(NonFiniteError, match=r"the loss.* nan in update 5"):
        compiled.update(batch, 0.01)
    for now, earlier in zip(compiled.arrays(), before, strict=True):
        assert_array_equal(now, earlier)


@pytest.mark.compile
def test_random_graphs_match_the_plain_path():
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((2, 4, 4)).astype(np.float32)
    # Every kind of step twice, in chains of three.
    chains = np.resize(rng.permutation(list(STEPS) * 2), (13, 3))

    def results(backend):
        networks = [constant_network(backend, *arrays, name=str(i)) for i in range(len(chains))]

        def loss():
            outputs = {}
            for network, chain in zip(networks, chains, strict=True):
                values = network()
                for name in chain:
                    values.append(STEPS[name](values[-1], values[-2]))
                outputs[network.name] = sum(values)
            return outputs | {"loss": sum((x * upstream(x.shape)).sum() for x in outputs.values())}

        update = Update(loss, {}, networks, RMSprop())
        return update({}, lr=0) | update.gradients()

    expected, found = results(torch_backend(False)), results(torch_backend(True))
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.compile
def test_the_cache_tells_constants_apart_and_spares_a_second_build(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def shifted(shift):
        inputs = {"x": Spec((None, 2))}
        function = Function(torch_backend(True), lambda x: x + np.array([shift]), inputs, acts_on=1)
        return function(x=[[1, 1]]).tolist()

    def files():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("twinrl/compiled/*")}

    assert [shifted([1.0, 2.0]), shifted([1.0, 3.0])] == [[[2, 3]], [[2, 4]]]
    before = files()
    assert shifted([1.0, 2.0]) == [[2, 3]]
    assert len(before) == 2
    assert files() == before


@pytest.mark.compile
def test_two_large_layers_can_send_gradients_to_one_input():
    """Inductor joins the sum of the two to one of oneDNN's products."""

    def forward(layers, x):
        shared = ops.tanh(layers.dense("shared", x, 256))
        return ops.tanh(layers.dense("a", shared, 256)) * ops.tanh(layers.dense("b", shared, 256))

    def gradients(compile):
        rng = np.random.default_rng(0)
        network = Network(torch_backend(compile), "net", forward, [Spec((1, 3))], rng)
        inputs = {"x": Spec((128, 3))}
        update = Update(lambda x: {"loss": network(x).sum()}, inputs, [network], Adam())
        update({"x": rng.standard_normal((128, 3))}, 0.01)
        return update.gradients()["net/shared/weight"]

    assert_allclose(gradients(compile=True), gradients(compile=False), atol=1e-4)


def test_an_optimizer_of_ones_own_is_refused_by_name():
    class Decaying(Adam):
        def step(self, parameter, gradient, slots, lr, count):
            parameter *= 0.5

    with pytest.raises(UsageError, match=r"--compile .* not Decaying"):
        Learner(torch_backend(True), Decaying(), None)


def test_a_target_follows_within_the_step(backend):
    source = constant_network(backend, [4.0])
    target = constant_network(backend, [1.0], name="target")
    following = {"targets": [(target, source)], "tau": 0.25}
    update = Update(lambda: {"loss": source()[0].sum()}, {}, [source], Adam(), **following)
    update({}, lr=1)
    assert_allclose([source.state()["0"], target.state()["0"]], [[3], [1.5]], rtol=1e-6)
