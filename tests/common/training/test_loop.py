"""The loop and the run folder."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from watching import Calling, logged, run_with, steps_at_which_targets_move

from twinrl.algorithms.dqn import DQN
from twinrl.errors import NonFiniteError, UsageError

QUICK = {"update_start": 50, "batch_size": 16, "hidden": [16], "evaluate_episodes": 2}


def trained(steps=300, logdir=None, env="CartPole-v1", **settings):
    agent = DQN(env, **QUICK | settings)
    agent.train(steps, logdir=logdir, quiet=True)
    return agent


def test_the_run_folder(tmp_path, backend_name):
    intervals = {"save_interval": 200, "evaluate_interval": 200, "log_interval": 100}
    agent = trained(500, tmp_path, backend=backend_name, lr=np.float32(0.5), **intervals)
    assert sorted(path.name for path in tmp_path.glob("model*")) == [
        "model.safetensors",
        "model_200.safetensors",
        "model_400.safetensors",
    ]
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["format_version"], config["algorithm"]) == (1, "dqn")
    assert config["versions"]["gymnasium"]
    assert DQN(**config["settings"]).config == dataclasses.replace(agent.config, final_step=500)

    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines if "eval_return" in line] == [200, 400, 500]
    assert [line["step"] for line in lines if "loss" in line] == [100, 200, 300, 400, 500]
    episodes = [line for line in lines if "episode_return" in line]
    assert np.cumsum([e["episode_return"] for e in episodes]).tolist() == [
        e["step"] for e in episodes
    ]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("episode_return")
    assert [(e.step, e.value) for e in events] == [
        (e["step"], e["episode_return"]) for e in episodes
    ]


def test_weights_load_on_any_backend_and_the_target_starts_as_a_copy(tmp_path, backend_name):
    source = trained(logdir=tmp_path)
    agent = DQN("CartPole-v1", backend=backend_name, seed=1, **QUICK)
    agent.load(tmp_path)
    obs = np.random.default_rng(0).standard_normal((5, 4))
    assert_allclose(agent.q_values(obs), source.q_values(obs), atol=1e-5)
    assert_equal(agent.target.state(), source.q.state())
    with pytest.raises(UsageError, match="needs a new agent with --hidden 16"):
        DQN("CartPole-v1", hidden=[8]).load(tmp_path / "model.safetensors")


def test_the_seed_alone_decides_a_run(backend_name):
    weights = trained(backend=backend_name, evaluate_interval=0).q.state()
    assert_equal(trained(backend=backend_name, evaluate_interval=70).q.state(), weights)
    other = trained(backend=backend_name, seed=1).q.state()
    assert not np.array_equal(other["output/weight"], weights["output/weight"])


def test_training_in_two_calls_is_the_same_as_in_one():
    agent = trained(130)
    agent.train(300, quiet=True)
    assert_equal(agent.state(), trained(300).state())


def test_episodes_start_differently_and_can_end_a_run():
    agent = DQN("CartPole-v1", episodes=5, evaluate_interval=0)
    starts = []

    def note(event):
        if "episode_return" in event.metrics:
            starts.append(agent.source.open().look()[0].tobytes())

    run_with(agent, Calling(note))
    assert len(starts) == len(set(starts)) == 5


def test_the_target_interval_counts_environment_steps():
    agent = DQN(
        "CartPole-v1",
        n_step=1,
        update_start=0,
        batch_size=1,
        update_interval=4,
        target_update_interval=7,
    )
    synced = steps_at_which_targets_move(agent)
    agent.train(56, quiet=True)
    assert synced == list(range(7, 57, 7))
    assert agent.update.count == 14


def test_evaluation_of_an_endless_environment_stops_and_says_so(capsys):
    agent = DQN("Counter-v0", env_kwargs={"lengths": [-1]}, evaluate_max_steps=30, **QUICK)
    agent.train(1)
    assert (
        "return 30.0 over 2 episodes (2 stopped at the cap of 30 steps)" in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [
        ({"bad_obs_at": 2}, "step 2: an observation holds nan"),
        ({"rewards": [1, 1, "inf"]}, "step 3: a reward is inf"),
        ({"rewards": [3e38]}, "step 50: the loss is inf"),
    ],
)
def test_non_finite_numbers_stop_the_run(backend_name, env_kwargs, message):
    with pytest.raises(NonFiniteError, match=message):
        trained(env="Counter-v0", env_kwargs=env_kwargs, backend=backend_name, update_interval=1)


def test_divergence_stops_the_run(backend_name):
    with pytest.raises(NonFiniteError, match="loss"):
        trained(backend=backend_name, lr=1e30)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 3}, "did you mean batch_size"),
        ({"batch_size": 1.5}, "--batch-size must be a whole number"),
        ({"seed": None}, "--seed must be a whole number"),
        ({"gpu": "no"}, "--gpu must be true or false"),
        ({"env_kwargs": {"a": object()}}, "stored as JSON"),
    ],
)
def test_bad_keywords(settings, message):
    with pytest.raises(UsageError, match=message):
        DQN("CartPole-v1", **settings)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"bad_obs_at": 2}, "step 7: an observation"), ({"rewards": [1, "nan"]}, "step 7: a reward")],
)
def test_a_non_finite_number_in_a_batch_is_reported_at_its_own_step(kwargs, message):
    agent = DQN("Counter-v0", num_envs=4, **QUICK)
    vars(agent.source.open().running_episodes[2].simulator.env.unwrapped).update(kwargs)
    with pytest.raises(NonFiniteError, match=message):
        agent.train(100, quiet=True)


def test_the_learner_gets_whole_rounds_cut_only_where_something_is_due():
    settings = {"update_start": 19, "update_interval": 4, "target_update_interval": 23}
    agent = DQN("CartPole-v1", num_envs=8, final_step=32, log_interval=10, **settings)
    cuts, add = [], agent.learner.add
    agent.learner.add = lambda steps: (cuts.append((agent.step, steps.env.tolist())), add(steps))
    run_with(agent)
    assert cuts == [
        (8, [0, 1, 2, 3, 4, 5, 6, 7]),
        (10, [0, 1]),  # a log
        (16, [2, 3, 4, 5, 6, 7]),
        (20, [0, 1, 2, 3]),  # a log, and the first update
        (23, [4, 5, 6]),  # a target copy
        (24, [7]),
        (28, [0, 1, 2, 3]),
        (30, [4, 5]),
        (32, [6, 7]),
    ]


@pytest.mark.parametrize("num_envs", [1, 5])
def test_a_callback_is_called_at_its_very_step_and_what_it_returns_is_an_event(num_envs):
    agent = DQN("Counter-v0", env_kwargs={"lengths": [99]}, num_envs=num_envs, final_step=20)
    heard = []

    def count_steps_taken(event):
        return {
            "taken": sum(len(running.taken) for running in agent.source.open().running_episodes)
        }

    run_with(agent, Calling(heard.append), Calling(count_steps_taken, every=7))
    assert [event for event in heard if "taken" in event.metrics] == [
        (7, {"taken": 7}),
        (14, {"taken": 14}),
    ]


def test_a_limit_on_episodes_ends_with_the_round_that_reaches_it():
    agent = DQN("Counter-v0", num_envs=8, episodes=2, update_start=0, evaluate_interval=0)
    assert list(logged(agent, "episode_return")) == list(range(17, 25))
