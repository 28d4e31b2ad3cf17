"""Reads an .nnb file's bytes, and runs them in NumPy under the rules of nnabla's C runtime.

As there, variables share the file's buffers, nothing infers a shape, and arithmetic takes operands
of one rank, which is not 0. What would corrupt the runtime's memory fails an assertion here.
"""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

HIGHEST_API_LEVEL = 44


def arithmetic(function):
    def run(a, b, *_):
        assert a.ndim == b.ndim > 0
        return function(a, b)

    return run


def with_scalar(function):
    return lambda x, value, *_: function(x, np.float32(value))


def smaller(a, b):
    return np.where(a < b, a, b)


def larger(a, b):
    return np.where(a > b, a, b)


def windows(x, kernel, stride, padding, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)], constant_values=fill)
    return sliding_window_view(x, kernel, axis=(2, 3))[:, :, :: stride[0], :: stride[1]]


def affine(x, weight, *rest):
    *bias, base_axis = rest
    assert base_axis == 1
    return x @ weight.reshape(weight.shape[::-1]).T + sum(bias)


def convolution(x, weight, bias, base_axis, padding, stride, dilation, group, channel_last):
    assert (base_axis, dilation, group, channel_last) == (1, (1, 1), 1, False)
    patches = windows(x, weight.shape[2:], stride, padding)
    return np.einsum("bchwij,ocij->bohw", patches, weight, optimize=True) + bias[:, None, None]


def max_pooling(x, kernel, stride, ignore_border, padding, channel_last):
    assert (ignore_border, channel_last) == (True, False)
    return windows(x, kernel, stride, padding, -np.inf).max((4, 5))


def average_pooling(x, kernel, stride, ignore_border, padding, channel_last, including_pad):
    assert (ignore_border, channel_last, including_pad) == (True, False, True)
    return windows(x, kernel, stride, padding).mean((4, 5))


#: Each takes its inputs and then its arguments. The runtime lists all of them as implemented.
FUNCTIONS = {
    "Abs": np.abs,
    "Add2": arithmetic(np.add),
    "AddScalar": with_scalar(np.add),
    "Affine": affine,
    "AveragePooling": average_pooling,
    "Concatenate": lambda *given: np.concatenate(given[:-1], given[-1]),
    "Convolution": convolution,
    "Div2": arithmetic(np.divide),
    "Exp": np.exp,
    "Log": np.log,
    "Maximum2": arithmetic(larger),
    "MaximumScalar": with_scalar(larger),
    "MaxPooling": max_pooling,
    "Minimum2": arithmetic(smaller),
    "MinimumScalar": with_scalar(smaller),
    "Mul2": arithmetic(np.multiply),
    "MulScalar": with_scalar(np.multiply),
    "PowScalar": with_scalar(np.power),
    "ReLU": lambda x, _: larger(x, 0),
    "Reshape": lambda x, shape, _: x.reshape(shape),
    "Round": lambda x: np.trunc(x.astype(float) + np.copysign(0.5, x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": lambda x, alpha: np.where(x > 0, 1, np.where(x < 0, -1, alpha)),
    "Slice": lambda x, *bounds: x[tuple(map(slice, *bounds))],
    "Sub2": arithmetic(np.subtract),
    "Sum": lambda x, axes, keepdims: x.sum(axes, keepdims=bool(keepdims)),
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}


class Nnb:
    def __init__(self, path):
        self._data = Path(path).read_bytes()
        version, self.api_level, *lists, num_blocks, size = struct.unpack_from("<14i", self._data)
        self._offsets = struct.unpack_from(f"<{num_blocks}i", self._data, 56)
        self._start = 56 + 4 * num_blocks
        assert (version, len(self._data)) == (2, self._start + size)
        buffers, variables, functions, inputs, outputs = map(self._list, lists[::2], lists[1::2])
        # NaN shows up whatever is read before it is written.
        self._buffers = [np.full(size, np.nan, np.float32) for size in buffers]
        self._variables = [self._variable(block) for block in variables]
        self.inputs, self.outputs = ([self._variables[i] for i in x] for x in (inputs, outputs))
        signatures = _signatures(self.api_level)
        #: Each function's name, inputs, arguments and output.
        self.functions = [self._function(block, signatures) for block in functions]

    def __call__(self, *arrays):
        (output,) = self.outputs_for(*arrays)
        return output

    def outputs_for(self, *arrays):
        assert self.api_level <= HIGHEST_API_LEVEL
        for variable, array in zip(self.inputs, arrays, strict=True):
            assert variable.shape == array.shape
            variable[...] = array
        for name, inputs, arguments, output in self.functions:
            assert name in FUNCTIONS, f"{name} is not known to be in the runtime"
            assert not any(np.shares_memory(x, output) for x in inputs)
            with np.errstate(all="ignore"):
                result = FUNCTIONS[name](*inputs, *arguments)
            assert result.shape == output.shape, f"{name} gives {result.shape}, not {output.shape}"
            output[...] = result
        return [output.copy() for output in self.outputs]

    def _read(self, layout, block):
        return struct.unpack_from(layout, self._data, self._start + self._offsets[block])

    def _list(self, length, block):
        return self._read(f"{length}i", block)

    def _variable(self, block):
        _, ndim, shape_block, data_type, place = self._read("IiIBi", block)
        assert data_type == 0  # float32
        shape = self._list(ndim, shape_block)
        size = math.prod(shape)
        if place < 0:
            return self._buffers[-place - 1][:size].reshape(shape)
        offset = self._start + self._offsets[place]
        return np.frombuffer(self._data, np.float32, size, offset).reshape(shape)

    def _function(self, block, signatures):
        name, layout = signatures[self._read("H", block)[0]]
        _, _, *values = self._read(f"HHiIiI{layout}", block)
        given = []
        # A list is its length and its block. The inputs and the outputs are the first two.
        for code in f"iIiI{layout}".replace("iI", "L"):
            value = values.pop(0)
            given.append(self._list(value, values.pop(0)) if code == "L" else value)
        inputs, (output,), *arguments = given
        return name, [self._variables[i] for i in inputs], arguments, self._variables[output]


def _signatures(api_level):
    """By its number, each function's name and the layout of its arguments."""
    from nnabla.utils.converter import get_api_level_info

    info = get_api_level_info()
    info.set_api_level(api_level)
    return {info.get_func_id(x): (x, info.get_argument_code(x)) for x in info.get_function_list()}
