"""Clone, and then improve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import twinrl
from twinrl.algorithms import find
from twinrl.common.commands.parity import compare_steps
from twinrl.errors import UsageError

ENVS = {"discrete": ("CartPole-v1", 4), "bounded": ("Pendulum-v1", 3)}
SHORT = {"batch_size": 16, "evaluate_interval": 0}
FEW = {"ppo": {"rollout_steps": 32, "num_envs": 2, "epochs": 2}}
PAIRS = [("bc", name, "discrete") for name in ("ppo", "dqn", "sac")]
PAIRS += [("bc", name, "bounded") for name in ("ppo", "sac", "td3")] + [("iql", "sac", "bounded")]


def cloned(name, kind):
    (env, size), rng = ENVS[kind], np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (200, size))
    actions = (obs[:, 2] > 0).astype(int) if kind == "discrete" else 2 * obs[:, :1]
    steps = {"observations": obs, "actions": actions, "rewards": obs[:, 0]}
    steps |= dict.fromkeys(["terminations", "truncations"], np.ones(200, bool))
    teacher = find(name)(env, dataset=steps, hidden=(8, 6), lr=0.02, **SHORT)
    teacher.train(40, logdir="clone", quiet=True)
    return teacher, obs


def heir_of(name, kind, **settings):
    agent = find(name)(ENVS[kind][0], **SHORT | FEW.get(name, {"update_start": 16}) | settings)
    agent.load("clone")
    return agent


def policy_of(agent):
    return (agent.q if agent.name == "dqn" else agent.actor).state()


@pytest.mark.parametrize(("source", "name", "kind"), PAIRS)
def test_it_acts_as_the_clone_until_its_critic_has_warmed_up(source, name, kind):
    teacher, obs = cloned(source, kind)
    agent = heir_of(name, kind, critic_warmup=70)
    assert_allclose(agent.act(obs), teacher.act(obs), atol=1e-6)
    assert not agent.config.starts_at_random
    first, values = policy_of(agent), agent.state_values(obs)
    agent.train(64, quiet=True)
    assert not np.allclose(agent.state_values(obs), values)
    if name != "dqn":
        assert_equal(policy_of(agent), first)
        assert_allclose(agent.act(obs), teacher.act(obs), atol=1e-5)
    agent.train(128, quiet=True)
    assert (policy_of(agent)["output/weight"] != first["output/weight"]).any()


def test_a_q_learner_pays_for_leaving_the_clones_choice(backend_name):
    """Worked by hand: the clone chose 0, which is now 1 behind, and so 1.8 short of its margin."""
    losses = []
    for warmup in (0, 100):
        settings = {"hidden": (), "normalize_obs": False, "critic_warmup": warmup}
        agent = find("dqn")("CartPole-v1", backend=backend_name, **settings)
        zeros = np.zeros((4, 2), np.float32)
        for anchor in agent.builder.anchors:
            anchor.load_state({"output/weight": zeros, "output/bias": np.float32([1, 0])})
        agent.q.load_state({"output/weight": zeros, "output/bias": np.float32([0, 1])})
        batch = {k: np.ones(x.resolve(), x.dtype) for k, x in agent.learner.inputs.items()}
        losses.append(agent.update(batch, lr=0)["loss"])
    assert_allclose(losses[1] - losses[0], 10 * 1.8, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [("dqn", "discrete"), ("sac", "bounded"), ("ppo", "bounded")]
)
def test_it_resumes_exactly_across_the_end_of_its_warmup(backend_name, name, kind):
    cloned("bc", kind)
    unbroken, stopped = (
        heir_of(name, kind, backend=backend_name, critic_warmup=40) for _ in range(2)
    )
    unbroken.train(100, quiet=True)
    stopped.train(45, logdir="run", quiet=True)
    assert_equal(policy_of(twinrl.resume("run", final_step=100, quiet=True)), policy_of(unbroken))


@pytest.mark.nnabla
@pytest.mark.parametrize(
    ("name", "more"),
    [("dqn", {"env": "CartPole-v1"}), ("ppo", {"env": "Pendulum-v1", "squash_mean": True})],
)
def test_the_backends_agree(make_backend, name, more):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    assert not compare_steps(
        find(name), more | {"critic_warmup": 100, "hidden": (8,)}, backends, 3
    ).failures


@pytest.mark.parametrize(("name", "settings"), [("c51", {}), ("ppo", {"recurrent": "gru"})])
def test_another_kind_of_network_is_refused(name, settings):
    cloned("bc", "discrete")
    with pytest.raises(UsageError, match="Those that can start from it"):
        heir_of(name, "discrete", **settings)
