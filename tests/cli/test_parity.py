import numpy as np
import pytest
from differentiate import constant_network

from twinrl.backends import Adam, Update, ops
from twinrl.backends.lockstep import TOLERANCE, Lockstep
from twinrl.backends.torch.backend import TorchBackend, TorchTrainer
from twinrl.backends.torch.lowering import LOWERINGS

pytestmark = pytest.mark.nnabla

CARTPOLE = "parity dqn --env CartPole-v1 --free-updates 1"


def test_pong_passes_on_the_tuned_paths(twinrl):
    status, out, _ = twinrl("parity dqn --env ALE/Pong-v5 --updates 4 --free-updates 2 --threads 1")
    assert status == 0
    assert "q_func/conv1/weight" in out
    assert out.count("yes") == 2


@pytest.mark.parametrize(
    ("op", "broken", "named"),
    [
        # The value is right, and only the gradient is 0.1% too large.
        (
            "take",
            lambda right: lambda *a: (y := right(*a)) + (y - y.detach()) * 1e-3,
            "gradient q_func/fc1/weight",
        ),
        ("mean", lambda right: lambda *a: right(*a) + 0.1, "output loss"),
        ("clamp", lambda right: lambda node, x: right(node, -x), "output loss"),
    ],
)
def test_a_broken_lowering_fails_and_the_tensor_is_named(twinrl, monkeypatch, op, broken, named):
    monkeypatch.setitem(LOWERINGS, op, broken(LOWERINGS[op]))
    status, out, _ = twinrl(CARTPOLE)
    assert status == 1
    assert named in out.splitlines()[-1]


def test_a_broken_target_update_fails(twinrl, monkeypatch):
    right = TorchBackend.blend
    monkeypatch.setattr(TorchBackend, "blend", lambda self, a, b, tau: right(self, a, b, tau**2))
    status, out, _ = twinrl(f"{CARTPOLE} --tau 0.5")
    assert status == 1
    assert "target q_func/fc1/bias" in out.splitlines()[-1]


def test_a_broken_optimizer_step_is_not_taken_for_rounding(twinrl, monkeypatch):
    right = TorchTrainer.step
    monkeypatch.setattr(
        TorchTrainer, "step", lambda *args: right(*args[:-2], args[-2] * 1.001, args[-1])
    )
    # Without the options whose clips are kinks, which would rightly set an update aside.
    plain = "--hidden 64 64 --batch-size 64 --no-munchausen --no-bound-values --no-normalize-obs"
    status, out, _ = twinrl(f"{CARTPOLE} {plain}")
    assert (status, "Set aside" in out) == (1, False)
    assert "parameter q_func/fc1/bias" in out.splitlines()[-1]


def test_rounding_noise_that_adam_magnifies_is_set_aside(make_backend):
    lockstep = Lockstep(make_backend("torch"), make_backend("nnabla-stock"))
    network, slopes = (constant_network(lockstep, x) for x in ([0, 0], [1, 1e-8]))
    update = Update(lambda: {"loss": (network()[0] * slopes()[0]).sum()}, {}, [network], Adam())
    lockstep.second.write(slopes.parameters["0"].storage.second, np.float32([1, -1e-8]))
    update({}, lr=0.1)
    assert (lockstep.set_aside, lockstep.updates) == (1, 0)


@pytest.mark.parametrize(("gap", "excused"), [(1e-9, True), (1e-2, False)])
def test_only_rounding_at_a_kink_is_set_aside(make_backend, gap, excused):
    lockstep = Lockstep(make_backend("torch"), make_backend("nnabla-stock"))
    network = constant_network(lockstep, [1, gap])
    update = Update(lambda: {"loss": ops.relu(network()[0]).sum()}, {}, [network], Adam())
    lockstep.second.write(network.parameters["0"].storage.second, np.float32([1, -gap]))
    update({}, lr=0.1)
    assert lockstep.set_aside == excused
    assert (max(lockstep.worst.values(), default=0) > TOLERANCE) != excused


def test_a_precision_that_it_would_not_use_is_refused(twinrl):
    status, out, err = twinrl(f"{CARTPOLE} --precision bf16")
    assert (status, "PASSED" in out, "--precision bf16" in err) == (2, False, True)
