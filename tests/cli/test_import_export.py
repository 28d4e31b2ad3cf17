from collections import OrderedDict
from pathlib import Path

import cv2
import gymnasium as gym
import h5py
import numpy as np
import pytest
from nnb_reader import Nnb
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import twinrl as package
from twinrl.algorithms.dqn import DQN
from twinrl.backends import ops

FRAMES = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)


def plain_nnabla_q_values(scope):
    """The network of an existing nnabla DQN script, on FRAMES."""
    import nnabla as nn
    import nnabla.functions as F
    import nnabla.parametric_functions as PF

    with nn.parameter_scope(scope):
        x = nn.Variable.from_numpy_array(FRAMES) / 255
        for number, (channels, kernel, stride) in enumerate(
            [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1
        ):
            x = F.relu(
                PF.convolution(
                    x, channels, (kernel,) * 2, stride=(stride,) * 2, name=f"conv{number}"
                )
            )
        values = PF.affine(F.relu(PF.affine(x, 512, name="fc1")), 4, name="output")
    values.forward()
    return values.d.copy()


@pytest.mark.nnabla
def test_an_nnabla_scripts_weights_come_in_and_go_back(twinrl, backend_name):
    import nnabla as nn

    with nn.parameter_scope("", OrderedDict()):
        expected = plain_nnabla_q_values("q_func")
        plain_nnabla_q_values("target_q_func")
        nn.save_parameters("old.h5")
        names = set(nn.get_parameters())
    flags = f"--load old.h5 --preprocess cropped --final-step 0 --backend {backend_name}"
    assert twinrl(f"dqn {flags} --logdir run").status == 0
    agent = package.resume("run", quiet=True)
    assert_allclose(agent.q_values(FRAMES), expected, atol=1e-5)
    assert_equal(agent.target.state(), agent.q.state())

    assert twinrl("export run --format h5 --output back.h5").status == 0
    with nn.parameter_scope("", OrderedDict()):
        nn.load_parameters("back.h5")
        assert set(nn.get_parameters()) == names
        assert_array_equal(plain_nnabla_q_values("q_func"), expected)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("q_func/fc1/affine/b", None, "q_func/fc1/affine/b is missing"),
        ("q_func/fc1/affine/b", np.zeros(3), "q_func/fc1/affine/b has shape (3,), not (64,)"),
        ("q_func/fc1/affine/b", np.full(64, np.nan), "not finite"),
        ("q_func/fc1/affine/b", np.full(64, b"a"), "not a readable"),
        ("q_func/fc9/affine/W", np.zeros(3), "q_func/fc9/affine/W is not part"),
    ],
)
def test_a_wrong_parameter_is_named(twinrl, name, value, said):
    DQN("CartPole-v1", hidden=(64, 64)).export("weights.h5", "h5")
    with h5py.File("weights.h5", "r+") as file:
        file.pop(name, None)
        if value is not None:
            file[name] = value
    status, _, err = twinrl("dqn --env CartPole-v1 --load weights.h5 --logdir run")
    assert (status, said in err, Path("run").exists()) == (2, True, False)


def test_cropped_frames_are_prepared_as_those_scripts_did():
    ours = DQN("PongNoFrameskip-v4", preprocess="cropped").make_env()
    theirs = gym.make("PongNoFrameskip-v4")
    ours.max_noops = 0
    assert not ours.reset(seed=0)[0][1:].any()
    theirs.reset(seed=0)
    frames = []
    for action in [1, *[2, 3, 3] * 10]:
        screens = [theirs.step(action)[0] for _ in range(4)]
        grey = cv2.cvtColor(np.maximum(*screens[2:]), cv2.COLOR_RGB2GRAY)
        frames.insert(0, cv2.resize(cv2.resize(grey, (210, 160)), (84, 110))[18:102])
        stack = ours.step(action)[0]
    assert_array_equal(stack, frames[:4])
    assert not np.array_equal(stack[0], stack[3])


@pytest.mark.nnabla
def test_atari_policies_take_raw_frames(twinrl, backend_name, exported_outputs):
    twinrl(f"rainbow --backend {backend_name} --hidden 32 --final-step 0 --logdir run")
    formats = ("onnx", "torch", "nnp")
    for name in formats:
        assert twinrl(f"export run --format {name} --output policy.{name}").status == 0
    expected = package.load("run").q_values(FRAMES)
    for whole, first in exported_outputs(FRAMES, *(f"policy.{name}" for name in formats)):
        assert_allclose(whole, expected, atol=1e-5)
        assert_allclose(first, expected[:1], atol=1e-5)


def unusual_network(layers, obs):
    x = layers.layer_norm("norm", layers.dense("fc", obs, 6))
    pairs = x.reshape(-1, 2, 3)
    picked = ops.take(pairs, x[:, :2].argmax(axis=1))
    mixed = (pairs @ pairs.transpose(0, 2, 1)).max(axis=2)
    return ops.concatenate([picked, mixed, ops.where(x > 0, x, x.mean(1, keepdims=True))], axis=1)


@pytest.mark.nnabla
def test_a_users_network_keeps_a_free_batch_size(exported_outputs):
    agent = DQN("CartPole-v1", network=unusual_network)
    obs = np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)
    for name in ("onnx", "torch", "nnp"):
        agent.export(f"policy.{name}", name)
    for whole, _ in exported_outputs(obs, "policy.onnx", "policy.torch", "policy.nnp"):
        assert_allclose(whole, agent.q_values(obs), atol=1e-5)


@pytest.mark.nnabla
def test_nnb_holds_the_graph_and_every_weight(twinrl):
    twinrl("dqn --env CartPole-v1 --no-normalize-obs --no-munchausen --final-step 0 --logdir run")
    assert twinrl("export run --format nnb --output policy.nnb").status == 0
    nnb, data = Nnb("policy.nnb"), Path("policy.nnb").read_bytes()
    assert nnb.api_level == 44
    assert [name for name, *_ in nnb.functions] == ["Affine", "ReLU", "Affine", "ReLU", "Affine"]
    for name, weight in package.load("run").q.state().items():
        assert weight.tobytes() in data or weight.T.tobytes() in data, name


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("export nowhere --format onnx --output p", "not a run folder"),
        ("export run --format tflite --output p", "invalid choice"),
        ("export run --format onnx --output nowhere/p", "nowhere/p"),
        ("export run --format h5 --output nowhere/p", "nowhere/p"),
    ],
)
def test_export_mistakes(twinrl, line, said):
    twinrl("dqn --env CartPole-v1 --final-step 0 --logdir run")
    status, _, err = twinrl(line)
    assert (status, said in err) == (2, True)
