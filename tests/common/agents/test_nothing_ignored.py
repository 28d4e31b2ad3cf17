"""What would have no effect is refused."""

import socket

import pytest
from user_envs import Coin, trained

import twinrl as package
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Spec, ops
from twinrl.errors import UsageError


def with_a_head(base, read, **options):
    class Extra(base):
        def plan(self):
            self.head = self.make_network(
                "head", lambda layers, obs: layers.dense("out", obs, 1), Spec((2,)), **options
            )
            return super().plan()

        def loss(self, batch):
            if base is PPO:
                outputs = super().loss(batch)
                return outputs | {"loss": outputs["loss"] + read(self.head(batch.obs)).mean()}
            value, priority = super().loss(batch)
            return value + read(self.head(batch.obs))[:, 0], priority

    return Extra


@pytest.mark.parametrize("base", [DQN, PPO])
def test_a_network_that_nothing_trains(base, backend_name):
    with pytest.raises(UsageError, match=r"uses the network 'head', which no update trains"):
        with_a_head(base, ops.square)(Coin, backend=backend_name)
    assert with_a_head(base, ops.square, frozen=True)(Coin, backend=backend_name).head
    assert with_a_head(base, ops.stop_gradient)(Coin, backend=backend_name).head


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dqn --env CartPole-v1 --priority-exponent 0.1", "without --prioritized"),
        ("dqn --env CartPole-v1 --no-pad-convs", "without --convs"),
        ("dqn --env CartPole-v1 --epsilon 0.1 --final-epsilon 0.2", "above --epsilon 0.1"),
        ("r2d2 --env CartPole-v1 --hindsight-share 0.1", "--hindsight-share has no effect"),
        ("ppo --env CartPole-v1 --final-lr-scale 0 --lr-duration 10", "nothing would be learnt"),
    ],
)
def test_a_flag_of_a_new_run(twinrl, tmp_path, line, words):
    status, _, err = twinrl(line)
    assert (status, words in err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_flag_of_a_stored_run():
    trained("dqn", "CartPole-v1", 10, "run", final_step=10, final_lr_scale=0, lr_duration=10)
    with pytest.raises(UsageError, match="--noisy-sigma has no effect"):
        package.load("run", noisy_sigma=0.3)
    with pytest.raises(UsageError, match="nothing would be learnt"):
        package.resume("run", final_step=20)
    assert package.resume("run", final_step=20, lr_duration=20, quiet=True).step == 20


def test_an_address_where_nothing_listens(twinrl):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        status, _, err = twinrl(f"dqn --env CartPole-v1 --collectors 1 --address {address}")
    assert (status, f"cannot reach Ray at {address}" in err, "refused" in err) == (2, True, True)
