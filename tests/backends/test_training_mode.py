"""Buffers, the choice of mode, batch norm and dropout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from twinrl.backends import Adam, Function, Network, Spec, Update, ops
from twinrl.backends.layers import _dropout_mask, filled
from twinrl.backends.lockstep import TOLERANCE, Lockstep
from twinrl.backends.torch.lowering import LOWERINGS
from twinrl.errors import NonFiniteError, ShapeError

ROWS = Spec((4, 2))
X = np.float32([[1, 10], [2, 20], [3, 30], [6, 60]])


def network(backend, forward, name="net", spec=ROWS):
    return Network(backend, name, forward, [spec], np.random.default_rng(0))


def update_of(outputs, *networks, spec=ROWS):
    """An update that returns `outputs(x)`, and whose loss is the sum of all of them."""

    def step(x):
        named = outputs(x)
        return {"loss": sum(y.sum() for y in named.values()), **named}

    return Update(step, {"x": spec}, networks, Adam(), rng=np.random.default_rng(5))


def tells_its_mode(layers, x):
    return layers.parameter("zero", (), filled(0)) + float(layers.training)


def normalises(layers, x):
    return layers.batch_norm("norm", x, momentum=0.5)


def test_only_the_networks_that_an_update_trains_are_in_training_mode(make_backend):
    backend = make_backend("torch")
    trained, other = network(backend, tells_its_mode), network(backend, tells_its_mode, "other")
    target = trained.copy("target")
    around_trained = network(backend, lambda _, x: trained(x))
    around_other = network(backend, lambda _, x: other(x))

    def modes(x):
        return {
            "trained": trained(x),
            "other": other(x),
            "target": target(x),
            "trained, through another": around_trained(x),
            "other, through a trained one": around_other(x),
            "forced off": trained(x, training=False),
            "forced on": target(x, training=True),
            "forced through another": around_other(x, training=True),
            "after forcing": other(x),
        }

    def in_training(outputs):
        return {name for name, value in outputs.items() if value == 1}

    forced = {"forced on", "forced through another"}
    updated = update_of(modes, trained, around_other)({"x": X}, lr=0)
    assert in_training(updated) == {"trained", "trained, through another", *forced}
    assert in_training(Function(backend, modes, {"x": ROWS})(x=X)) == forced


def test_a_forward_function_reads_the_mode_from_its_layers(make_backend):
    def call(forward, **options):
        net = network(make_backend("torch"), forward)
        return Function(net.backend, lambda x: net(x, **options), {"x": ROWS})(x=X)

    assert_array_equal(call(lambda layers, x: x * float(layers.training), training=True), X)
    assert_array_equal(call(lambda layers, x: x * float(layers.training)), 0 * X)
    with pytest.raises(ShapeError, match=r"is not given training; read layers\.training"):
        call(lambda layers, x, training=False: x * 1, training=True)


def test_batch_norm_trains_on_the_batch_and_acts_on_its_running_statistics(backend):
    net = network(backend, normalises)
    target = net.copy("target")
    outputs = update_of(lambda x: {"y": net(x), "target": target(x)}, net)({"x": X}, lr=0)
    assert set(outputs) == {"loss", "y", "target"}
    assert_allclose(outputs["y"], (X - [3, 30]) / np.sqrt([3.5, 350]), atol=1e-5)
    mean, variance = np.array([1.5, 15]), (1 + np.array([14, 1400]) / 3) / 2
    acted = Function(backend, lambda x: net(x), {"x": ROWS})(x=X)
    assert_allclose(acted, (X - mean) / np.sqrt(variance), rtol=1e-5)
    Function(backend, lambda x: net(x, training=True), {"x": ROWS})(x=X)
    assert_allclose(net.state()["norm/mean"], mean)
    assert_allclose(net.state()["norm/variance"], variance, rtol=1e-6)
    assert_array_equal(target.state()["norm/mean"], [0, 0])
    target.follow(net, tau=0.5)
    assert_allclose(target.state()["norm/mean"], mean / 2)


def test_several_calls_move_a_buffer_once_to_the_mean_of_their_distinct_values(backend):
    net = network(backend, normalises)
    update_of(lambda x: {"a": net(x * 2), "b": net(x * 2), "c": net(x * 4)}, net)({"x": X}, lr=0)
    assert_allclose(net.state()["norm/mean"], 0.5 * 3 * np.array([3, 30]))


def test_a_buffer_is_never_trained_and_a_failed_update_leaves_it(backend):
    def forward(layers, x):
        last = layers.buffer("last", (), filled(1))
        layers.assign(last, x[0, 0] * 1e30)
        return x * layers.buffer("fixed", (), filled(2)) * layers.parameter("w", (), filled(1))

    net = network(backend, forward)
    update = update_of(lambda x: {"y": net(x)}, net)
    update({"x": X}, lr=0.1)
    before = net.state()
    assert before == pytest.approx({"last": 1e30, "fixed": 2, "w": 0.9})
    for bad, named in [(X * [[2, np.nan]], "the loss"), (X * 1e9, "net/last")]:
        with pytest.raises(NonFiniteError, match=named):
            update({"x": bad}, lr=0.1)
        assert net.state() == before


def test_dropout_draws_from_the_update_once_for_each_distinct_call(backend):
    def forward(layers, x):
        return layers.dropout(x * layers.parameter("w", (), filled(1)), 0.25)

    spec, x = Spec((8, 6)), np.ones((8, 6))
    net, twin = (network(backend, forward, name, spec) for name in ("net", "twin"))

    def calls(x):
        return {"a": net(x + 1), "again": net(x + 1), "b": net(x + 2), "twin": twin(x + 1)}

    update, rng = update_of(calls, net, twin, spec=spec), np.random.default_rng(5)
    for _ in range(2):
        outputs = update({"x": x}, lr=0)
        assert_array_equal(outputs["a"], outputs["again"])
        for name, value in [("a", 2), ("b", 3), ("twin", 2)]:
            kept = rng.random(x.shape, np.float32) >= 0.25
            assert_allclose(outputs[name], kept * value / 0.75, rtol=1e-6)
    assert_array_equal(Function(backend, lambda x: net(x), {"x": spec})(x=x), x)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_dropout_drops_each_entry_independently_at_its_rate(rate):
    rng, calls = np.random.default_rng(5), 2_000
    masks = np.array([_dropout_mask(rate, rng, (8, 6), np.float32) for _ in range(calls)])
    assert masks.dtype == np.float32
    assert_allclose(np.unique(masks), [0, 1 / (1 - rate)], rtol=1e-6)
    dropped = masks == 0
    variance = rate * (1 - rate)
    assert_allclose(dropped.mean(), rate, atol=4 * np.sqrt(variance / dropped.size))
    assert_allclose(dropped.mean(axis=0), rate, atol=5 * np.sqrt(variance / calls))
    assert_allclose(dropped.sum(axis=(1, 2)).var(), 48 * variance, rtol=0.2)


@pytest.mark.parametrize(
    ("forward", "said"),
    [
        (lambda layers, x: layers.assign(layers.parameter("w", (), filled(0)), x), "layers.buffer"),
        (lambda layers, x: layers.assign(layers.buffer("b", (2,), filled(0)), x), r"\(4, 2\)"),
        (lambda layers, x: layers.dropout(x, 1), "rate"),
        (lambda layers, x: layers.batch_norm("norm", x[:1]), "two or more values"),
        (lambda layers, x: ops.max_pool(x, 2), "height, width"),
        (lambda layers, x: ops.max_pool(x[None, None], 3), "does not fit"),
        (lambda layers, x: ops.max_pool(x[None, None], 2, padding=2), "twice its padding"),
        (lambda layers, x: ops.avg_pool(x[None, None], 1.5), "whole number"),
    ],
)
def test_mistakes_are_named(make_backend, forward, said):
    def build():
        net = network(make_backend("torch"), forward)
        update_of(lambda x: {"y": net(x)}, net)

    with pytest.raises(ShapeError, match=said):
        build()


@pytest.mark.nnabla
@pytest.mark.parametrize("error", [0, 0.01])
def test_lockstep_compares_buffers_and_rejoins_them(make_backend, monkeypatch, error):
    def forward(layers, x):
        layers.assign(layers.buffer("seen", (2,), filled(0)), x.sum(0))
        return ops.tanh(layers.batch_norm("norm", layers.dense("fc", ops.cos(x), 3)))

    monkeypatch.setitem(LOWERINGS, "sum", lambda node, x: x.sum(0) * (1 + error))
    lockstep = Lockstep(make_backend("nnabla-blas"), make_backend("torch"))
    net = network(lockstep, forward)
    Update(lambda x: {"loss": net(x).mean()}, {"x": ROWS}, [net], Adam())({"x": X}, lr=0.1)
    failed = [key for key, difference in lockstep.worst.items() if difference > TOLERANCE]
    assert (lockstep.updates, failed) == (1, [("output", "net/seen")] if error else [])
    assert_array_equal(lockstep.second.read(net.parameters["seen"].storage.second), [12, 120])


@pytest.mark.nnabla
@pytest.mark.parametrize(("gap", "excused"), [(1e-9, True), (1e-2, False)])
def test_lockstep_sets_aside_a_max_pool_that_rounding_decided(make_backend, gap, excused):
    lockstep = Lockstep(make_backend("torch"), make_backend("nnabla-stock"))
    net = network(lockstep, lambda layers, x: layers.parameter("w", (1, 1, 1, 4), filled(0)))
    storage = net.parameters["w"].storage
    lockstep.first.write(storage.first, np.float32([[[[1, 0, gap, 0]]]]))
    lockstep.second.write(storage.second, np.float32([[[[1, 0, -gap, 0]]]]))
    update_of(lambda x: {"y": ops.max_pool(net(x), (1, 2))}, net)({"x": X}, lr=0.1)
    assert lockstep.set_aside == excused


def test_batch_renorm_turns_to_its_running_statistics_within_limits(backend):
    net = network(backend, lambda layers, x: layers.batch_renorm("norm", x, start=1, momentum=0))
    running = {"norm/mean": np.float32([2, -200]), "norm/variance": np.float32([4, 9])}
    net.load_state(net.state() | running)
    update = update_of(lambda x: {"y": net(x)}, net)
    standard = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0, ddof=1) + 1e-3)
    assert_allclose(update({"x": X}, lr=0)["y"], standard, atol=1e-5)
    later = update({"x": X}, lr=0)["y"]
    assert_allclose(later[:, 0], (X[:, 0] - 2) / np.sqrt(4.001), atol=1e-5)
    # The second channel's running statistics are too far off to be followed all the way.
    assert_allclose(later[:, 1], 3 * standard[:, 1] + 5, atol=1e-5)
