"""Random graphs give the same values and gradients on every lowering."""

import numpy as np
import pytest
from differentiate import value_and_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from random_graphs import STEPS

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
