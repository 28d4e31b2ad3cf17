"""Random graphs give the same values and gradients on every lowering."""

import numpy as np
import pytest
from differentiate import value_and_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from twinrl.backends import ops

# Each takes two earlier (N, N) tensors and gives another.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract row": lambda a, b: a - b[:1],
    "multiply": lambda a, b: ops.tanh(a) * b,
    "divide": lambda a, b: a / (ops.square(b) + 1),
    "matmul": lambda a, b: ops.tanh(a) @ b.transpose(1, 0),
    "dense": lambda a, b: ops.dense(ops.tanh(a), b, a[0]),
    "dense relu": lambda a, b: ops.relu(ops.dense(ops.tanh(a), b, b[-1])),
    "conv": lambda a, b: ops.conv2d(a[None, None], ops.tanh(b)[None, None, :1, :1], b[0, :1])[0, 0],
    "exp": lambda a, b: ops.exp(ops.cos(a)),
    "log": lambda a, b: ops.log(ops.sqrt(a * a + 1)),
    "log_softmax": lambda a, b: ops.log_softmax(a, axis=0),
    "stop_gradient": lambda a, b: a + ops.stop_gradient(b),
    "centre": lambda a, b: a - b.mean(axis=1, keepdims=True),
    "total": lambda a, b: a + ops.tanh(b.sum()),
    "max": lambda a, b: a + b.max(axis=0, keepdims=True),
    "clip": lambda a, b: ops.clip(a, -0.37, 0.83),
    "huber": lambda a, b: ops.huber(a - b),
    "concatenate": lambda a, b: ops.concatenate([a, b], axis=1)[:, 1 : 1 + a.shape[1]],
    "reshape": lambda a, b: a.reshape(-1).reshape(*a.shape),
}
earlier = st.integers(0, 20)
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), earlier, earlier), min_size=1, max_size=8
)


@pytest.mark.nnabla
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(program=programs, size=st.integers(1, 4), seed=st.integers(0, 99))
def test_lowerings_agree(make_backend, program, size, seed):
    def function(*inputs):
        values = list(inputs)
        for name, i, j in program:
            values.append(STEPS[name](values[-1 - i % len(values)], values[j % len(values)]))
        return sum(values[2:])

    arrays = np.random.default_rng(seed).standard_normal((2, size, size)).astype(np.float32)
    value, gradients = value_and_gradients(make_backend("torch"), function, *arrays)
    for name in ("nnabla-blas", "nnabla-stock"):
        other_value, other_gradients = value_and_gradients(make_backend(name), function, *arrays)
        assert_allclose(other_value, value, rtol=1e-4, atol=1e-5)
        assert_allclose(other_gradients, gradients, rtol=1e-4, atol=1e-5)
