"""The paths that nnabla takes only for large tensors, against its stock functions."""

import operator

import numpy as np
import pytest
from differentiate import constant_network, value_and_gradients
from numpy.testing import assert_allclose, assert_array_equal

from twinrl.backends import Function, Spec, ops

pytestmark = pytest.mark.nnabla


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_as_stock(make_backend, function, arrays):
    (value, gradients), (expected, expected_gradients) = (
        value_and_gradients(make_backend(name), function, *arrays)
        for name in ("nnabla-blas", "nnabla-stock")
    )
    for found, wanted in zip([value, *gradients], [expected, *expected_gradients], strict=True):
        assert_allclose(found, wanted, rtol=0, atol=1e-5 * abs(wanted).max())


def cell(x, state):
    gates = x + 1
    cells = ops.sigmoid(gates[:, :32]) * state + ops.sigmoid(gates[:, 32:64]) * ops.tanh(x[:, 64:])
    return ops.sigmoid(gates[:, 16:48]) * ops.tanh(cells)


PRODUCTS = {
    "cell": cell,
    "square": lambda x, state: ops.tanh(x[:, :32] * x[:, :32]) + state * state,
    "halves": lambda x, state: ops.tanh((x + 1)[:20]) * (x + 1)[20:],
    "saturated": lambda x, state: ops.sigmoid(x[:, :32] * 200) * ops.stop_gradient(state) + state,
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_large_products_take_in_their_slices_and_activations(make_backend, name):
    assert_as_stock(make_backend, PRODUCTS[name], normal((40, 96), (40, 32)))


@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize(
    "shapes",
    [[(40, 6, 8), (1, 6, 8)], [(40, 1, 8), (40, 6, 8)], [(40, 1, 1), (1, 6, 8)], [(40, 48)] * 2],
    ids=["second", "first", "both", "neither"],
)
def test_large_arithmetic_repeats_either_operand(make_backend, combine, shapes):
    a, b = normal(*shapes)
    b = 1 + abs(b)
    value, _ = value_and_gradients(make_backend("nnabla-blas"), combine, a, b)
    assert_array_equal(value, combine(a, b))
    assert_as_stock(make_backend, combine, [a, b])


@pytest.mark.parametrize(
    ("compare", "reference"),
    [(operator.lt, np.less), (operator.le, np.less_equal), (ops.equal, np.equal)],
)
@pytest.mark.parametrize("rows", [1, 40])
def test_large_comparisons_tell_ties(make_backend, compare, reference, rows):
    a, b = (x.round() for x in normal((40, 32), (rows, 32)))
    specs = {"a": Spec(a.shape), "b": Spec(b.shape)}
    compared = Function(make_backend("nnabla-blas"), lambda a, b: compare(a, b), specs)
    assert_array_equal(compared(a=a, b=b), reference(a, b))


BROADCASTS = {
    "with_itself": lambda x, row: (x + x) * (x * x) + (x - x) + x / x + row,
    "repeated": lambda x, row: ops.broadcast_to(row, x.shape) * x + row,
    "chosen": lambda x, row: ops.where(x < row, 1 - row, row) * x,
    "pairs": lambda x, row: (x[:, :1] - x[:, :1].reshape(1, 40)) * row[:, :1],
    "used_again": lambda x, row: (x - x.mean(axis=1, keepdims=True)) * row + x / ops.exp(row),
    "frozen": lambda x, row: ops.stop_gradient(x) * row + x * ops.stop_gradient(row),
    "mask": lambda x, row: (x > 0).to_float() * row + x * (row > 0).to_float(),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_large_arithmetic_adds_to_other_gradients(make_backend, name):
    assert_as_stock(make_backend, BROADCASTS[name], normal((40, 32), (1, 32)))


@pytest.mark.parametrize("padding", [0, 1])
def test_convolutions_take_a_batch_in_uneven_groups(make_backend, monkeypatch, padding):
    from twinrl.backends.nnabla import convolution

    def twice(x, first, second, bias):
        x = ops.relu(ops.conv2d(x, first, bias, stride=2, padding=padding))
        return ops.conv2d(x, second, bias, stride=1, padding=padding)

    monkeypatch.setattr(convolution, "GROUP_FLOATS", 1000)
    assert_as_stock(make_backend, twice, normal((7, 2, 9, 8), (3, 2, 3, 3), (3, 3, 2, 2), (3,)))


def test_a_soft_update_moves_small_and_large_tensors_each_time(backend):
    shapes = [(3,), (300, 200), (), (2, 5)]
    expected = normal(*shapes)
    target = constant_network(backend, *expected)
    source = constant_network(backend, *expected)
    for level in (1, -2):
        source.load_state({str(i): np.full(shape, level) for i, shape in enumerate(shapes)})
        target.follow(source, 0.25)
        expected = [0.75 * x + 0.25 * level for x in expected]
        for found, wanted in zip(target.state().values(), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-6)


def test_each_call_reads_its_own_indices(backend):
    inputs = {"x": Spec((2, 3)), "index": Spec((2, 1), "int64")}
    add_up = Function(backend, lambda x, index: ops.scatter_add(x[:, :1], index, 2), inputs)
    x = np.ones((2, 3), np.float32)
    assert_array_equal(add_up(x=x, index=[[0], [1]]), [[1, 0], [0, 1]])
    assert_array_equal(add_up(x=x, index=[[1], [1]]), [[0, 1], [0, 1]])
