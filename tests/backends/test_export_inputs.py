"""Exports with several named inputs."""

import json
import subprocess
import sys

import numpy as np
import pytest
import run_exported
from numpy.testing import assert_allclose

from twinrl.backends import Function, Network, Spec, ops
from twinrl.backends.export.portable import portable_graph
from twinrl.backends.registry import graph_writer
from twinrl.errors import UsageError

# In another order than the policy reads them, and than the alphabet.
INPUTS = {
    "obs/inner/flag": Spec((), "int64"),
    "obs/unused": Spec((2,)),
    "obs/camera": Spec((2, 4, 4), "uint8"),
    "obs/flat": Spec((3 + 5 * 4 * 2,)),
    "obs/inner": Spec(()),
    "obs/größe {x} *@:0'": Spec((2,), "int64"),
}


def forward(layers, flag, _, camera, flat, number, pair):
    unpacked = flat[:, 3:].reshape(-1, 5, 4, 2).transpose(0, 3, 1, 2)
    parts = [
        layers.conv("unpacked", unpacked, 2, 3),
        layers.conv("camera", camera.to_float() / 255, 2, 3),
        *(flat[:, :3], number, ops.one_hot(pair, 3), ops.one_hot(flag, 3)),
    ]
    return layers.dense("out", ops.concatenate([x.reshape(x.shape[0], -1) for x in parts], 1), 3)


@pytest.fixture
def exported(make_backend, tmp_path):
    backend, rng = make_backend("torch"), np.random.default_rng(0)
    batched = {name: spec.batched() for name, spec in INPUTS.items()}
    net = Network(backend, "net", forward, list(batched.values()), rng)

    def policy(**inputs):
        return net(*inputs.values())

    def write(file_format):
        path = tmp_path / f"policy.{file_format}"
        graph_writer(file_format)(portable_graph(backend, policy, INPUTS), path)
        return path, Function(backend, policy, batched)

    return write


@pytest.mark.parametrize(
    "file_format", ["onnx", "torch", pytest.param("nnp", marks=pytest.mark.nnabla)]
)
def test_each_input_reaches_its_place(exported, file_format):
    path, live = exported(file_format)
    rng = np.random.default_rng(1)
    for size in (1, 7):
        arrays = {n: rng.uniform(0, 3, (size, *s.shape)).astype(s.dtype) for n, s in INPUTS.items()}
        assert_allclose(run_exported.run(str(path), arrays), live(**arrays), rtol=1e-5, atol=1e-6)


def test_the_runner_reads_named_inputs_from_a_file(exported):
    path, live = exported("onnx")
    arrays = {name: np.ones((2, *spec.shape), spec.dtype) for name, spec in INPUTS.items()}
    np.savez("obs.npz", **arrays)
    request = json.dumps(["obs.npz", str(path)])
    answer = subprocess.check_output(
        [sys.executable, run_exported.__file__], input=request.encode()
    )
    ((whole, first),) = json.loads(answer)
    assert_allclose([*whole, *first], live(**arrays)[[0, 1, 0]], rtol=1e-5, atol=1e-6)


def test_nnb_takes_the_inputs_that_are_used_in_their_order(exported, nnb_outputs):
    path, live = exported("nnb")
    rng = np.random.default_rng(1)
    arrays = {n: rng.uniform(0, 3, (4, *s.shape)).astype(s.dtype) for n, s in INPUTS.items()}
    used = [array for name, array in arrays.items() if name != "obs/unused"]
    assert_allclose(nnb_outputs(path, *used), live(**arrays), rtol=1e-5, atol=1e-6)


def test_a_number_that_follows_the_batch_size_is_refused(make_backend):
    with pytest.raises(UsageError, match="changes with the batch size"):
        portable_graph(make_backend("torch"), lambda obs: obs / obs.shape[0], {"obs": Spec((2,))})
