"""--network attention, --weight-decay and --critic-hidden."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from short_runs import short

import twinrl
from twinrl.algorithms import find
from twinrl.backends import Adam, Network, Spec, Update
from twinrl.common.commands.parity import compare_steps
from twinrl.errors import UsageError


class Crowd(gym.Env):
    """Each row has another scale, which normalising by rows would give away."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        people=spaces.Box(-99, 99, (4, 3)),
        people_mask=spaces.MultiBinary(4),
        hour=spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), self.np_random.random() < 0.2, False, {}

    def observe(self):
        rng = self.np_random
        people = (rng.standard_normal((4, 3)) * [[1], [2], [5], [9]]).astype("f")
        return {"people": people, "people_mask": rng.integers(2, size=4), "hour": rng.integers(3)}


def settings_of(name, **changes):
    settings = short(name, env=Crowd, env_kwargs=None, network="attention", normalize_obs=True)
    return {k: x for k, x in settings.items() if k != "hidden"} | changes


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_neither_order_nor_absent_things_change_the_output(backend_name, name):
    agent = find(name)(**settings_of(name, backend=backend_name))
    agent.train(quiet=True)
    obs = Crowd().reset(seed=1)[0] | {"people_mask": np.array([1, 0, 1, 1], "f")}
    value, order = agent.state_values(obs), [2, 0, 3, 1]
    shuffled = obs | {key: obs[key][order] for key in ("people", "people_mask")}
    assert_allclose(agent.state_values(shuffled), value, rtol=1e-5)
    for row, is_absent in ((1, True), (2, False)):
        moved = obs | {"people": obs["people"] + 3 * np.eye(4, dtype="f")[:, row, None]}
        assert np.isclose(agent.state_values(moved), value, rtol=1e-6) == is_absent
    assert np.isfinite(agent.state_values(obs | {"people_mask": np.zeros(4, int)}))
    agent.export("policy.onnx", actions=True)
    feeds = {f"obs/{key}": np.array([x]) for key, x in obs.items()}
    assert onnxruntime.InferenceSession("policy.onnx").run(None, feeds)[0] == agent.act(obs)


@pytest.mark.nnabla
def test_the_backends_agree(make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    settings = settings_of("dqn", weight_decay=0.5)
    assert not compare_steps(find("dqn"), settings, backends, 4).failures


def test_a_run_resumes_exactly(backend_name):
    settings = settings_of("dqn", backend=backend_name, weight_decay=0.5)
    unbroken = find("dqn")(**settings)
    unbroken.train(quiet=True)
    find("dqn")(**settings).train(40, logdir="run", quiet=True)
    assert_equal(twinrl.resume("run", final_step=70, quiet=True).q.state(), unbroken.q.state())


def test_attention_needs_a_set():
    with pytest.raises(UsageError, match=r"\(things, features\)"):
        find("ppo")("CartPole-v1", network="attention")


def test_weight_decay_is_torchs_adamw_and_spares_a_temperature(backend):
    rng = np.random.default_rng(0)
    net = Network(backend, "net", lambda layers, x: layers.dense("fc", x, 2), [Spec((4, 3))], rng)
    scale = Network(
        backend, "t", lambda layers: layers.parameter("t", (1, 1), lambda *_: 2), [], rng
    )
    own = [torch.tensor(x, requires_grad=True) for x in [*net.state().values(), scale.state()["t"]]]
    groups = [{"params": own[:2], "weight_decay": 0.7}, {"params": own[2:], "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, lr=0.05)

    def loss(x):
        return {"loss": (net(x) * scale()).sum()}

    update = Update(loss, {"x": Spec((4, 3))}, [net, scale], Adam(), weight_decay=0.7)
    for x in rng.standard_normal((5, 4, 3), np.float32):
        update({"x": x}, lr=0.05)
        reference.zero_grad()
        ((torch.tensor(x) @ own[0] + own[1]) * own[2]).sum().backward()
        reference.step()
    for found, wanted in zip([*net.state().values(), scale.state()["t"]], own, strict=True):
        assert_allclose(found, wanted.detach(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["a2c", "ppo"])
def test_critic_hidden_gives_the_critic_other_widths(name):
    agent = find(name)("CartPole-v1", hidden=(5,), critic_hidden=(7, 3))
    assert agent.actor.shapes["output/weight"] == (5, 2)
    assert agent.critic.shapes["fc2/weight"] == (7, 3)
    with pytest.raises(UsageError, match=r"--critic-hidden.*--recurrent"):
        find(name)("CartPole-v1", critic_hidden=(7,), recurrent="gru")
