"""Every op against float64 NumPy and finite differences, then at its ties and bounds."""

import numpy as np
import pytest
from differentiate import finite_differences, upstream, value_and_gradients
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf, expit

from twinrl.backends import Function, Spec, ops
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.graph import trace
from twinrl.backends.norms import batch_norm
from twinrl.backends.registry import graph_writer
from twinrl.backends.tensor import elementwise
from twinrl.errors import UsageError


def windows(x, kernel, stride, padding, fill=0):
    (down, across), (top, left) = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    x = np.pad(x, [(0, 0), (0, 0), (top, top), (left, left)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, kernel, axis=(2, 3))[:, :, ::down, ::across]


def conv_reference(x, w, b, stride=1, padding=0):
    patches = windows(x, w.shape[2:], stride, padding)
    return np.einsum("bchwij,ocij->bohw", patches, w) + b[:, None, None]


def log_softmax_reference(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def layer_norm_reference(x, scale, bias):
    axes = tuple(range(-scale.ndim, 0))
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt(x.var(axes, keepdims=True) + 1e-5) * scale + bias


def batch_norm_reference(x, scale, bias):
    centred = x - x.mean((0, 2, 3), keepdims=True)
    normalised = centred / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)
    return normalised * scale[:, None, None] + bias[:, None, None]


def relu(x):
    return np.maximum(x, 0)


def same(function, *shapes):
    """A case whose Python source means the same for tensors and for NumPy arrays."""
    return function, function, shapes


M = (3, 4)
ROW = np.arange(4.0)[None]
MIXED = np.array([[3.0, 1, 2, 1], [0, -1, -2, -3], [4, 6, 5, 7]])
CASES = {
    "add": same(lambda a, b: a + b, M, M),
    "subtract": same(lambda a, b: a - b, M, (3, 1)),
    "multiply": same(lambda a, b: a * b, (1, 4), (3, 1)),
    "divide": same(lambda a, b: a / (b * b + 1), M, (1, 4)),
    "one input twice": same(lambda a: a * a + (a - a) + (a + a), M),
    "scalars": same(lambda a: (2 - a) * 3 / 7 + 1 - 0.5 * -a, M),
    "scalar over tensor": same(lambda a: 2 / (a * a + 1), M),
    "arrays": same(lambda a: ROW * a - ROW, M),
    "rank 0": same(lambda a, b: a * b - b.sum(), (), M),
    "abs": same(abs, M),
    "less": same(lambda a, b: a < b, M, (1, 4)),
    "greater or equal": same(lambda a: a >= 0.1, M),
    "sum": same(lambda a: a.sum(axis=1), (2, 3, 4)),
    "sum of all": same(lambda a: a.sum(), M),
    "mean": same(lambda a: a.mean(axis=-1, keepdims=True), M),
    "max": same(lambda a: a.max(axis=1), (2, 3, 4)),
    "max of all": same(lambda a: a.max(), M),
    "min": same(lambda a: a.min(axis=0, keepdims=True), M),
    "argmax": same(lambda a: a.argmax(axis=1), (2, 3, 4)),
    "reshape": same(lambda a: a.reshape(2, -1), M),
    "transpose": same(lambda a: a.transpose(2, 0, 1), (2, 3, 4)),
    "index": same(lambda a: a[1:, None, -1, :3], (3, 2, 4)),
    "slices that tile": same(lambda a: a[:, 1:] * a[:, :1], M),
    "slices that tile, and the whole": same(lambda a: a[1:].sum() * a[:1] * a, M),
    "slices that overlap": same(lambda a: a[:, :3] * a[:, 1:], M),
    "slices with a gap": same(lambda a: a[:, 2:] * a[:, :1], M),
    "matmul": same(lambda a, b: a @ b, M, (4, 2)),
    "batched matmul": same(lambda a, b: a @ b, (2, 2, 3, 4), (2, 2, 4, 1)),
    "exp": (ops.exp, np.exp, [M]),
    "log": (lambda a: ops.log(a * a + 1), lambda a: np.log(a * a + 1), [M]),
    "sqrt": (lambda a: ops.sqrt(a * a + 1), lambda a: np.sqrt(a * a + 1), [M]),
    "tanh": (ops.tanh, np.tanh, [M]),
    "sigmoid": (ops.sigmoid, expit, [M]),
    "erf": (lambda a: elementwise("erf", a), erf, [M]),
    "cos": (ops.cos, np.cos, [M]),
    "softplus": (ops.softplus, lambda a: np.logaddexp(a, 0), [M]),
    "relu": (ops.relu, relu, [M]),
    "elu": (ops.elu, lambda a: np.where(a > 0, a, np.expm1(a)), [M]),
    "sort": (lambda a, b: ops.sort(a * 0 + MIXED) * b, lambda a, b: np.sort(MIXED) * b, [M, M]),
    "lookup": (
        lambda a, b: ops.lookup(a, ops.floor(ops.tanh(b) + 1)),
        lambda a, b: a[(b >= 0).astype(int)],
        [(3,), M],
    ),
    "square": (ops.square, np.square, [M]),
    "maximum": (ops.maximum, np.maximum, [M, (3, 1)]),
    "minimum": (ops.minimum, np.minimum, [M, M]),
    "clip": (lambda a: ops.clip(a, -0.5, 0.3), lambda a: np.clip(a, -0.5, 0.3), [M]),
    "log_softmax": (
        lambda a: ops.log_softmax(a, 1),
        lambda a: log_softmax_reference(a, 1),
        [(2, 3, 4)],
    ),
    "softmax": (ops.softmax, lambda a: np.exp(log_softmax_reference(a, -1)), [M]),
    "where": (
        lambda a, b: ops.where(b > 0, a, b),
        lambda a, b: np.where(b > 0, a, b),
        [M, (3, 1)],
    ),
    "broadcast": (lambda a: ops.broadcast_to(a, M), lambda a: np.broadcast_to(a, M), [(1, 4)]),
    "concatenate": (
        lambda a, b: ops.concatenate([a, b, a], 1),
        lambda a, b: np.concatenate([a, b, a], 1),
        [M, (3, 2)],
    ),
    "take": (
        lambda a, b: ops.take(a, b.argmax(1)),
        lambda a, b: a[np.arange(3), b.argmax(1)],
        [(3, 4, 2), M],
    ),
    "floor": (ops.floor, lambda a: np.floor(a).astype(int), [M]),
    "scatter_add": (
        lambda a, b: ops.scatter_add(a, ops.floor(ops.tanh(b) + 1), 3),
        lambda a, b: np.einsum("bn,bnk->bk", a, np.eye(3)[(b >= 0).astype(int)]),
        [M, M],
    ),
    "one_hot": (lambda a: ops.one_hot(a.argmax(1), 4), lambda a: np.eye(4)[a.argmax(1)], [M]),
    "huber": (
        lambda a: ops.huber(a, 0.7),
        lambda a: np.where(abs(a) <= 0.7, a * a / 2, 0.7 * (abs(a) - 0.35)),
        [M],
    ),
    "layer_norm": (ops.layer_norm, layer_norm_reference, [(2, 3, 4), M, M]),
    "batch_norm": (
        lambda *a: batch_norm(*a, eps=1e-5)[0] + a[0],
        lambda *a: batch_norm_reference(*a) + a[0],
        [(3, 2, 2, 3), (2,), (2,)],
    ),
    "dense": (ops.dense, lambda x, w, b: x @ w + b, [(2, 3, 4), (4, 5), (5,)]),
    "shared dense": (
        lambda x, w, b: ops.dense(ops.relu(ops.dense(x, w, b)) + x, w, b),
        lambda x, w, b: (relu(x @ w + b) + x) @ w + b,
        [M, (4, 4), (4,)],
    ),
    "layer used before and after its relu": (
        lambda x, w, b: ops.relu(ops.dense(x, w, b)) + ops.dense(x, w, b),
        lambda x, w, b: relu(x @ w + b) + x @ w + b,
        [M, (4, 2), (2,)],
    ),
    "conv2d": (ops.conv2d, conv_reference, [(2, 2, 5, 4), (3, 2, 3, 2), (3,)]),
    "strided padded conv2d": (
        lambda *a: ops.conv2d(*a, stride=2, padding=1),
        lambda *a: conv_reference(*a, stride=2, padding=1),
        [(2, 2, 6, 7), (3, 2, 3, 3), (3,)],
    ),
    "conv2d with a stride beyond its kernel": (
        lambda *a: ops.conv2d(*a, stride=3),
        lambda *a: conv_reference(*a, stride=3),
        [(1, 9, 6, 6), (2, 9, 2, 2), (2,)],
    ),
    "conv2d with a stride and a padding for each side": (
        lambda *a: ops.conv2d(*a, stride=(1, 2), padding=(2, 0)),
        lambda *a: conv_reference(*a, stride=(1, 2), padding=(2, 0)),
        [(2, 2, 4, 7), (3, 2, 2, 3), (3,)],
    ),
    "max_pool": (
        lambda a: ops.max_pool(a, 2),
        lambda a: windows(a, (2, 2), 2, 0).max((4, 5)),
        [(2, 2, 5, 4)],
    ),
    "overlapping padded max_pool": (
        lambda a: ops.max_pool(a - 5, (3, 2), (2, 1), (1, 0)),
        lambda a: windows(a - 5, (3, 2), (2, 1), (1, 0), -np.inf).max((4, 5)),
        [(2, 2, 6, 4)],
    ),
    "padded avg_pool": (
        lambda a: ops.avg_pool(a, (3, 2), (2, 1), 1),
        lambda a: windows(a, (3, 2), (2, 1), 1).mean((4, 5)),
        [(2, 2, 6, 4)],
    ),
    "pools of an image that is also used elsewhere": (
        lambda a: ops.max_pool(a * a, 3, 1, 1) + a * a + ops.avg_pool(a * a, 3, 1, 1),
        lambda a: (w := windows(a * a, (3, 3), 1, 1)).max((4, 5)) + a * a + w.mean((4, 5)),
        [(2, 2, 3, 4)],
    ),
    "chain of shared conv2d": (
        lambda x, w, b: (
            ops.conv2d(y := ops.relu(ops.conv2d(x, w, b)), w, b, 1, 1)
            + ops.relu(ops.conv2d(y, w * 2, b, 1, 1))
        ),
        lambda x, w, b: (
            conv_reference(y := relu(conv_reference(x, w, b)), w, b, 1, 1)
            + relu(conv_reference(y, w * 2, b, 1, 1))
        ),
        [(2, 2, 6, 5), (2, 2, 3, 3), (2,)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient_match_numpy(backend, case):
    function, reference, shapes = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.standard_normal(shape), np.float32) for shape in shapes]
    value, gradients = value_and_gradients(backend, function, *arrays)
    expected = np.asarray(reference(*(array.astype(np.float64) for array in arrays)))
    assert value.shape == expected.shape
    assert value.dtype.kind == expected.dtype.kind
    assert_allclose(value, expected, rtol=1e-5, atol=1e-5)
    for found, wanted in zip(gradients, finite_differences(reference, *arrays), strict=True):
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.nnabla
def test_the_cases_cover_every_primitive_of_both_backends():
    from twinrl.backends.nnabla.lowering import LOWERINGS as NNABLA
    from twinrl.backends.torch.lowering import LOWERINGS as TORCH

    used = set()
    for function, _, shapes in CASES.values():
        specs = {str(i): Spec(shape) for i, shape in enumerate(shapes)}
        graph = trace(lambda f=function, **xs: f(*xs.values()), specs)
        used |= {node.op for node in graph.nodes if node.inputs}
    assert used == set(TORCH) == set(NNABLA)


INF = np.inf
# function, inputs, value, gradients of the plain sum
EDGES = {
    "relu at 0": (ops.relu, [[-1, 0, 1]], [0, 0, 1], [[0, 0, 1]]),
    "fused relu at 0": (
        lambda x, w, b: ops.relu(ops.dense(x, w, b)),
        [[[1]], [[1, 2]], [-1, 0]],
        [[0, 2]],
        [[[2]], [[0, 1]], [0, 1]],
    ),
    "abs at 0": (abs, [[-2, 0, 2]], [2, 0, 2], [[-1, 0, 1]]),
    "max tie": (lambda x: x.max(0), [[1, 3, 3]], 3, [[0, 1, 0]]),
    "max_pool tie": (
        lambda x: ops.max_pool(x, 2, 1),
        [[[[[0, 0, 2], [0, 0, 2], [0, 1, 1]]] * 9]],
        [[[[0, 2], [1, 2]]] * 9],
        [[[[[1, 0, 1], [0, 0, 1], [0, 1, 0]]] * 9]],
    ),
    "max_pool below -1e8": (
        lambda x: ops.max_pool(x, (1, 2), padding=(0, 1)),
        [[[[[-4e9, -3e9, -2e9]]]]],
        [[[[-4e9, -2e9]]]],
        [[[[[1, 0, 1]]]]],
    ),
    "sigmoid far out": (ops.sigmoid, [[-200, 0, 200]], [0, 0.5, 1], [[0, 0.25, 0]]),
    "min tie": (lambda x: x.min(0), [[2, 1, 1]], 1, [[0, 1, 0]]),
    "argmax tie": (lambda x: x.argmax(0), [[1, 3, 3]], 1, [[0, 0, 0]]),
    "max below -1e8": (lambda x: x.max(1), [[[-3e9, -2e9], [1, 2]]], [-2e9, 2], [[[0, 1], [0, 1]]]),
    "min above 1e8": (lambda x: x.min(0), [[3e9, 2e9]], 2e9, [[0, 1]]),
    "argmax below -1e8": (lambda x: x.argmax(0), [[-3e9, -2e9]], 1, [[0, 0]]),
    "masked max": (lambda x: ops.where(x < 5, x, -INF).max(0), [[9, 1, 2]], 2, [[0, 0, 1]]),
    "maximum tie": (ops.maximum, [[1], [1]], [1], [[1], [0]]),
    "minimum tie": (ops.minimum, [[1], [1]], [1], [[1], [0]]),
    "clip at its bounds": (
        lambda x: ops.clip(x, -1, 1),
        [[-2, -1, 1, 2]],
        [-1, -1, 1, 1],
        [[0, 1, 1, 0]],
    ),
    "huber at delta": (ops.huber, [[-3, -1, 0, 1]], [2.5, 0.5, 0, 0.5], [[-1, -1, 0, 1]]),
    "less at a tie": (lambda x: x < 1, [[0, 1]], [True, False], [[0, 0]]),
    "less or equal at a tie": (lambda x: x <= 1, [[1, 2]], [True, False], [[0, 0]]),
    "log_softmax far apart": (ops.log_softmax, [[1000, -1000]], [0, -2000], [[-1, 1]]),
    "sort passes no gradient": (lambda x: ops.sort(x) + x, [[3, 1, 2]], [4, 3, 5], [[1, 1, 1]]),
    "elu at 0 and far out": (ops.elu, [[-200, 0, 200]], [-1, 0, 200], [[0, 1, 1]]),
    "stop_gradient spares other uses": (lambda x: x * ops.stop_gradient(x), [[3]], [9], [[3]]),
}


@pytest.mark.parametrize("case", EDGES)
def test_ties_and_bounds(backend, case):
    function, inputs, expected, expected_gradients = EDGES[case]
    arrays = [np.array(x, np.float32) for x in inputs]
    value, gradients = value_and_gradients(backend, function, *arrays, weighted=False)
    assert_array_equal(value, np.array(expected, value.dtype))
    for found, wanted in zip(gradients, expected_gradients, strict=True):
        assert_array_equal(found, wanted)


@pytest.fixture
def through_nnb(make_backend, nnb_outputs):
    """Exports a function and runs the file. Arrays after the first `fed` become constants."""

    def run(function, arrays, fed=None):
        inputs = arrays[:fed]
        specs = {str(i): Spec(x.shape) for i, x in enumerate(inputs)}

        def policy(**xs):
            constants = map(ops.constant, arrays[len(inputs) :])
            return function(*(x[0] for x in xs.values()), *constants)

        graph_writer("nnb")(portable_graph(make_backend("nnabla"), policy, specs), "policy.nnb")
        # Twice, since the second run finds the first one's values in the buffers.
        first, second = nnb_outputs("policy.nnb", *(np.stack([x, x]) for x in inputs))
        assert_array_equal(first, second)
        return second

    return run


NOT_IN_NNB = ("scatter_add", "sort", "lookup")


@pytest.mark.parametrize("case", [case for case in CASES if case not in NOT_IN_NNB])
def test_nnb_values_match_numpy(through_nnb, case):
    function, reference, shapes = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.standard_normal(shape), np.float32) for shape in shapes]
    expected = np.ravel(reference(*(array.astype(np.float64) for array in arrays)))
    for fed in {1, len(arrays)}:
        assert_allclose(through_nnb(function, arrays, fed), expected, rtol=1e-5, atol=1e-5)


NNB_EDGES = {case: edge[:3] for case, edge in EDGES.items() if "sort" not in case} | {
    "where spares NaN": (lambda x: ops.where(x > 0, ops.sqrt(x), x), [[-1, 4]], [-1, 2]),
    "where keeps infinities": (
        lambda x: ops.where(x < 0, x, -x),
        [[INF, -INF, 2]],
        [-INF, -INF, -2],
    ),
    "equal infinities": (lambda a, b: a == b, [[INF, -INF, INF], [INF, -INF, 1]], [1, 1, 0]),
    "less for infinities": (lambda a, b: a < b, [[INF, -INF, 1], [INF, 1, INF]], [0, 1, 1]),
    "floor of wholes and halves": (ops.floor, [[-2, -1.5, -0.5, 0, 0.5, 3]], [-2, -2, -1, 0, 0, 3]),
    "take beside infinities": (lambda x: ops.take(x, (-x).argmax(1)), [[[INF, -3, 2]]], [-3]),
    "softplus far out": (ops.softplus, [[-200, 200]], [0, 200]),
    "scalars": (lambda x: ops.maximum(x.sum() * x.max(), 2) / ops.constant(4), [[1, 2]], [1.5]),
    "the input itself": (ops.stop_gradient, [[1, 2]], [1, 2]),
}


@pytest.mark.parametrize("case", NNB_EDGES)
def test_nnb_ties_and_bounds(through_nnb, case):
    function, inputs, expected = NNB_EDGES[case]
    found = through_nnb(function, [np.array(x, np.float32) for x in inputs])
    assert_array_equal(found, np.ravel(expected).astype(np.float32))


@pytest.mark.parametrize(("op", "reference", "reach"), [("cos", np.cos, 1e4), ("erf", erf, 6)])
def test_nnb_series_hold_over_a_wide_range(through_nnb, op, reference, reach):
    x = np.linspace(-reach, reach, 20001, dtype=np.float32)
    found = through_nnb(lambda x: elementwise(op, x), [x])
    assert_allclose(found, reference(x.astype(np.float64)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("op", NOT_IN_NNB)
def test_nnb_refuses_what_its_runtime_lacks_by_name(through_nnb, op):
    function, _, shapes = CASES[op]
    with pytest.raises(UsageError, match=f"uses {op}, which nnabla's C runtime lacks"):
        through_nnb(function, [np.ones(shape, np.float32) for shape in shapes])


@pytest.mark.parametrize("activated", [False, True])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(96, 300, 200), (16, 2100, 512)])
def test_dense_layers_large_enough_for_the_tuned_paths(backend, activated, rows, inputs, outputs):
    rng = np.random.default_rng(0)
    # Whole numbers, so that the output is exact and some ReLUs sit at 0.
    x, w, b = (rng.integers(-2, 3, s) * 1.0 for s in [(rows, inputs), (inputs, outputs), outputs])

    def layer(*arrays):
        return ops.relu(ops.dense(*arrays)) if activated else ops.dense(*arrays)

    value, gradients = value_and_gradients(backend, layer, x, w, b)
    expected = relu(x @ w + b) if activated else x @ w + b
    g = upstream(expected.shape).astype(float) * (expected > 0 if activated else 1)
    assert_array_equal(value, expected)
    for found, wanted in zip(gradients, [g @ w.T, x.T @ g, g.sum(0)], strict=True):
        assert np.linalg.norm(found - wanted) < 1e-5 * np.linalg.norm(wanted)


def test_layer_norm_stays_accurate_at_a_large_mean(backend):
    x = (np.random.default_rng(0).standard_normal((2, 64)) + 1000).astype(np.float32)
    scale, bias = np.ones(64, np.float32), np.zeros(64, np.float32)
    value, _ = value_and_gradients(backend, ops.layer_norm, x, scale, bias)
    assert_allclose(value, layer_norm_reference(x.astype(np.float64), scale, bias), atol=1e-3)


def test_every_byte_scales_to_the_same_bits(backend):
    scaled = Function(backend, lambda x: x.to_float() / 255, {"x": Spec((256,), "uint8")})
    pixels = np.arange(256, dtype=np.uint8)
    assert_array_equal(scaled(x=pixels), pixels.astype(np.float32) * np.float32(1 / 255))


def test_noise_comes_from_the_host_generator(backend):
    def draw():
        return {"a": ops.normal((3,)), "b": ops.normal((3,)), "c": ops.uniform((2,))}

    noisy, rng = Function(backend, draw, {}, np.random.default_rng(5)), np.random.default_rng(5)
    for drawn in (noisy(), noisy()):
        assert_array_equal(drawn["a"], rng.standard_normal(3, np.float32))
        assert_array_equal(drawn["b"], rng.standard_normal(3, np.float32))
        assert_array_equal(drawn["c"], rng.random(2, np.float32))
