"""Offline runs from start to end, and datasets in the agents that play."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from recorded import OFFLINE, random_play
from user_envs import Coin, quick, trained
from watching import contents, stored

import twinrl as package
from twinrl.algorithms import ALGORITHMS, find
from twinrl.common.datasets.finding import find_dataset
from twinrl.common.datasets.fitting import read_for
from twinrl.errors import UsageError

PENDULUM = {"env_kwargs": {"max_episode_steps": 11}}


def one_step_episodes(observations, actions, rewards):
    flags = {"terminations": np.ones(len(rewards)), "truncations": np.zeros(len(rewards))}
    return {"observations": observations, "actions": actions, "rewards": rewards} | flags


def aims():
    """Random play in Aim-v0, which pays most for (0.75, 0). The mean action is (0.5, 10)."""
    rng = np.random.default_rng(0)
    actions = rng.uniform([0, -10], [1, 30], (1000, 2))
    rewards = -np.square((actions - [0.75, 0]) / [0.5, 20]).sum(axis=1)
    return one_step_episodes(rng.uniform(-1, 1, (1000, 1)), actions, rewards)


@pytest.mark.parametrize(
    ("name", "settings", "action"),
    [
        ("bc", {}, (0.5, 10)),
        ("td3_bc", {}, (0.75, 0)),
        # The rewards span 4.3, so that is about 10 in their own units.
        ("iql", {"inverse_temperature": 45}, (0.75, 0)),
    ],
)
def test_bc_imitates_random_play_and_the_others_improve_on_it(name, settings, action):
    own = {"dataset": aims(), "batch_size": 64, "hidden": (64, 64), "lr": 2e-3, **settings}
    first, second = trained(name, "Aim-v0", 800, **own).act([0])
    assert (first, second) == (pytest.approx(action[0], abs=0.1), pytest.approx(action[1], abs=4))


def test_cql_keeps_to_the_recorded_action_where_dqn_trusts_one_that_it_never_saw():
    data = one_step_episodes(np.zeros(20, int), np.zeros(20, int), np.full(20, -3.0))
    agents = [
        trained("cql", "Chain-v0", 300, dataset=data, lr=0.01, hidden=(), conservative_weight=x)
        for x in (0, 5)
    ]
    assert [agent.act(0) for agent in agents] == [1, 0]


@pytest.mark.parametrize("name", OFFLINE)
def test_a_run_without_an_environment(twinrl, name):
    data = aims() | ({"actions": np.arange(1000) % 2} if name == "cql" else {})
    env = "Counter-v0" if name == "cql" else "Aim-v0"
    np.savez("data.npz", **data)
    for line in (
        f"{name} --dataset data.npz --hidden 8 --final-step 5 --logdir run",
        "resume run --final-step 9",
        f"eval run --env {env} --episodes 1",
        f"record run --env {env} --episodes 1 --dataset ./again-v0",
    ):
        assert twinrl(line).status == 0, line
    for line in ("eval run", f"{name} --dataset data.npz --evaluate-interval 5"):
        status, _, err = twinrl(line)
        assert (status, "--env" in err) == (2, True)
    expected = trained(name, None, 9, dataset=data, hidden=(8,), batch_size=128).act([[0.5]])
    Path("data.npz").unlink()
    assert twinrl("export run --format onnx --output policy.onnx").status == 0
    assert_equal(package.load("run").act([[0.5]]), expected)
    assert_equal(package.load("run", env=env).act([[0.5]]), expected)


def test_weights_without_an_environment_keep_their_actions_in_one(caplog):
    data = aims()
    data["actions"] = data["actions"] / 4
    offline = trained("td3_bc", None, 5, "run", dataset=data)
    assert_equal(package.load("run", env="Aim-v0").act([0]), offline.act([0]))
    assert not caplog.text
    online = quick("td3", "Aim-v0")
    online.load("run")
    assert_equal(online.act([0]), offline.act([0]))
    assert "the actions stay within Box" in caplog.text


def test_a_resume_needs_the_same_steps_wherever_they_are(twinrl):
    np.savez("data.npz", **aims())
    trained("iql", None, 5, "run", dataset="data.npz", prioritized=True)
    before = contents("run")
    Path("data.npz").rename("moved.npz")
    assert "there is no dataset at" in twinrl("resume run --final-step 9").err
    np.savez("data.npz", **aims() | {"rewards": np.zeros(1000)})
    assert "data.npz: its steps are not those" in twinrl("resume run --final-step 9").err
    assert contents("run") == before
    assert twinrl("resume run --final-step 9 --dataset moved.npz").status == 0
    resumed = package.resume("run", final_step=12, quiet=True)
    assert_equal(
        resumed.state(), trained("iql", None, 12, dataset=aims(), prioritized=True).state()
    )


def test_an_online_run_takes_no_dataset_once_it_has_begun(twinrl):
    dataset = random_play("CartPole-v1")
    trained("dqn", "CartPole-v1", 5, "without")
    trained("dqn", "CartPole-v1", 5, "with", dataset=dataset)
    assert "cannot add a --dataset" in twinrl(f"resume without --dataset {dataset}").err
    other = random_play("CartPole-v1", 41)
    assert "has no effect" in twinrl(f"resume with --dataset {other} --final-step 6").err


def test_arrays_from_python_must_be_given_again():
    trained("bc", None, 5, "run", dataset=aims())
    with pytest.raises(UsageError, match="pass it as dataset="):
        package.resume("run", final_step=9)
    assert package.resume("run", final_step=9, dataset=aims(), quiet=True).step == 9


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bc", "needs --dataset"),
        ("bc --dataset {} --gamma 0.5", "--gamma has no effect in bc"),
        ("cql --dataset {} --num-envs 4", "--num-envs does not apply to cql"),
        ("cql --dataset {} --batch-size 5000", "fewer than --batch-size 5000"),
        ("iql --dataset {}", "iql needs continuous actions"),
        ("cql --dataset {} --env Acrobot-v1", "the observation space of Acrobot-v1"),
        ("dqn --dataset {} --buffer-size 32 --batch-size 8", "do not fit in --buffer-size 32"),
        *(
            (f"{x} --dataset {{}}", "no --dataset")
            for x in ALGORITHMS
            if not find(x).takes_datasets
        ),
    ],
)
def test_refusals(twinrl, line, words):
    status, _, err = twinrl(line.format(random_play("CartPole-v1")))
    assert (status, words in err, list(Path().iterdir())) == (2, True, [])


def test_observations_are_scaled_by_the_whole_datasets_moments():
    agent = trained("bc", "Pendulum-v1", 1, **PENDULUM)
    moments, obs = agent.state()["normalizer"], stored(agent)["obs"]
    assert_allclose(moments["mean"][0], obs.mean(axis=0), atol=1e-5)
    assert_allclose(moments["variance"][0], obs.var(axis=0), rtol=1e-4)


@pytest.mark.parametrize("n_step", [1, 2, 5])
@pytest.mark.parametrize("cut", [13, 30])
def test_steps_in_bulk_are_stored_as_they_are_one_by_one(n_step, cut):
    settings = {"n_step": n_step, "prioritized": True, "clip_rewards": True}
    dataset = random_play("Pendulum-v1", **PENDULUM)
    bulk, single = (quick("td3", None, dataset=dataset, **settings) for _ in range(2))
    (steps,), _ = read_for(find_dataset(dataset), bulk.env_spec)
    steps.terminal = np.arange(44) == 21
    for piece in (steps[:cut], steps[cut:43]):
        bulk.learner.add(piece)
    for row in range(43):
        single.learner.add(steps[row : row + 1])
    assert_equal(bulk.learner.memory.state(), single.learner.memory.state())


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("rainbow", "CartPole-v1", {"num_envs": 3}),
        ("bootstrapped_dqn", "CartPole-v1", {}),
        ("sac", "Pendulum-v1", PENDULUM | {"normalize_obs": True}),
        ("dqn", "goal_envs:Line", {"hindsight": "future", "n_step": 2, "num_envs": 2}),
    ],
)
def test_a_dataset_fills_an_online_buffer_once(name, env, settings, backend_name):
    dataset = shutil.copytree(random_play(env, **PENDULUM if name == "sac" else {}), "./own-v0")
    size = json.loads(Path(dataset, "data/metadata.json").read_text())["total_steps"]
    settings = settings | {"dataset": dataset, "backend": backend_name, "update_start": 0}
    assert len(trained(name, env, 0, **settings).learner.memory) == size
    assert trained(name, env, 13, "run", **settings).update.count > 0
    unbroken = trained(name, env, 30, **settings)
    shutil.rmtree(dataset)
    resumed = package.resume("run", final_step=30, quiet=True)
    assert_equal(resumed.state(), unbroken.state())
    assert size < len(resumed.learner.memory) <= size + 30


def test_hindsight_relabels_a_dataset_with_its_infos():
    settings = {"env_kwargs": {"toll": 0.25, "lengths": [3]}, "hindsight_share": 1}
    agent = trained("cql", "goal_envs:Line", 1, hindsight="final", **settings)
    _, batch = agent.learner.memory.sample(100, beta=1)
    # The columns are the achieved goal, the desired goal and the observation.
    t = batch["next_obs"][:, 0] % 100
    assert_equal(batch["obs"][:, 1], batch["next_obs"][:, 0] - t + 3)
    assert_allclose(batch["reward"], np.where(t == 3, 1, -1) - 0.25 * t)


@pytest.mark.parametrize(
    ("offline", "online"), [("td3_bc", "td3"), ("iql", "td3"), ("bc", "ddpg"), ("cql", "dqn")]
)
def test_offline_weights_go_on_learning_online(twinrl, offline, online):
    env, own = ("CartPole-v1", {}) if offline == "cql" else ("Pendulum-v1", PENDULUM)
    dataset = random_play(env, **own)
    start = f"--dataset {dataset} --batch-size 8 --evaluate-interval 0"
    assert twinrl(f"{offline} {start} --final-step 5 --logdir first").status == 0
    for steps in (0, 5):
        line = f"{online} {start} --load first --fine-tune --final-step {steps} --logdir at{steps}"
        assert twinrl(f"{line} --critic-warmup 0").status == 0
    obs = np.random.default_rng(0).standard_normal((5, 4 if offline == "cql" else 3))
    first, same, later = (package.load(run) for run in ("first", "at0", "at5"))
    answer = "q_values" if offline == "cql" else "act"
    assert_equal(getattr(same, answer)(obs), getattr(first, answer)(obs))
    assert not np.array_equal(getattr(later, answer)(obs), getattr(first, answer)(obs))


class Panel(Coin):
    action_space = gym.spaces.MultiDiscrete([2, 3], start=[1, -1])


def test_bc_imitates_several_choices_at_once():
    sides = np.arange(40) % 2
    data = one_step_episodes(np.eye(2)[sides], np.array([[2, -1], [1, 1]])[sides], np.zeros(40))
    agent = trained("bc", Panel, 100, dataset=data, lr=0.02)
    assert agent.act(np.eye(2)).tolist() == [[2, -1], [1, 1]]
