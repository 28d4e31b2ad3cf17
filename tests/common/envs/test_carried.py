"""What environments carry between episodes: saved where it can be, and else said."""

import tempfile
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from user_envs import Coin, Curriculum, Hardening, RisingPay, normalized_climb, quick, trained

import twinrl as package
from twinrl.errors import UsageError

NORMALIZERS = [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize(
    "settings",
    [
        {"env": Curriculum},
        {"env": "CoinToss-v0", "wrapper": RisingPay, "frame_stack": 3},
        {"env": "CartPole-v1", "wrapper": NORMALIZERS},
    ],
    ids=["curriculum", "wrapper", "normalisers"],
)
def test_saved_state_makes_a_resume_exact(name, settings, backend_name, caplog):
    settings = settings | {"num_envs": 2, "backend": backend_name}
    trained(name, steps=107, logdir="run", **settings)
    resumed = package.resume("run", final_step=200, quiet=True)
    assert_equal(resumed.state(), trained(name, steps=200, **settings).state())
    assert not caplog.text


def test_wrapped_atari_resumes_exactly(caplog):
    settings = {"wrapper": gym.wrappers.NormalizeReward, "update_start": 999}
    settings["env_kwargs"] = {"max_num_frames_per_episode": 150}
    trained("dqn", "ALE/Breakout-v5", 50, "run", **settings)
    resumed = package.resume("run", final_step=90, quiet=True)
    unbroken = trained("dqn", "ALE/Breakout-v5", 90, **settings)
    assert_equal(resumed.learner.memory.state(), unbroken.learner.memory.state())
    assert not caplog.text


class WholeState(Coin):
    """Has nothing to save until its first reset."""

    def state_dict(self):
        return self.t, self.side, self.np_random.bit_generator.state

    def load_state_dict(self, state):
        self.t, self.side, self.np_random.bit_generator.state = state


def test_a_state_may_hold_the_episode_too(caplog):
    trained("dqn", WholeState, 3, "run")
    resumed = package.resume("run", env=WholeState, final_step=40, quiet=True)
    assert_equal(
        resumed.learner.memory.state(), trained("dqn", WholeState, 40).learner.memory.state()
    )
    assert not caplog.text


def test_loading_weights_brings_their_statistics_to_open_and_given_environments():
    trained("dqn", normalized_climb, 420).save("weights.safetensors")
    own = normalized_climb()
    fresh, started = quick("dqn", own), trained("dqn", normalized_climb, 2)
    for agent in (fresh, started):
        agent.load("weights.safetensors")
    assert_allclose([own.obs_rms.mean, started.make_env().obs_rms.mean], 50, atol=0.5)


def test_evaluating_in_an_instance_does_not_advance_its_curriculum():
    plain, evaluated = (trained("dqn", Curriculum(), 90, evaluate_interval=n) for n in (0, 7))
    assert_equal(evaluated.state(), plain.state())
    evaluated_first = quick("dqn", Curriculum())
    evaluated_first.evaluate()
    evaluated_first.train(90, quiet=True)
    assert_equal(evaluated_first.state(), plain.state())


class Connected(Coin):
    def __init__(self):
        self.connection = threading.Lock()


class Tangled(Coin):
    """Holds what is awkward to compare, but never changes."""

    def __init__(self):
        self.names, self.table, self.cycle = {"a", "b", 3}, np.ones((2000, 2000))[::2], []
        self.cycle += [self.cycle, self, lambda: 0]
        self.folder = tempfile.TemporaryDirectory()
        self.scratch = Path(self.folder.name)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Hardening, "Hardening.episodes"),
        (Connected, "Connected.connection lasts between episodes"),
        ("BipedalWalker-v3", "BipedalWalker.world lasts between episodes"),
        (Tangled, None),
        ("gymnasium_robotics:PointMaze_UMaze-v3", None),
    ],
)
def test_a_resume_that_may_not_be_exact_says_why(env, reason, caplog):
    trained("ppo", env, 12, "run", num_envs=1)
    package.resume("run", env=env, quiet=True)
    assert ("not an exact resume" in caplog.text) == bool(reason)
    assert (reason or "") in caplog.text


def test_a_state_that_cannot_be_stored_is_refused_before_training():
    class Hoarder(Curriculum):
        def state_dict(self):
            return {"seen": {1, 2}}

    with pytest.raises(UsageError, match=r"Hoarder.state_dict\(\) holds \{1, 2\}, a set"):
        trained("dqn", Hoarder, 1, "run")


def score_in(env, agent):
    obs, _ = env.reset(seed=0)
    total = 0
    for _ in range(20):
        obs, reward, *_ = env.step(agent.act(obs))
        total += reward
    return total


@pytest.mark.parametrize("env", ["NormalizedClimb-v0", normalized_climb()], ids=["id", "instance"])
def test_normalisers_keep_their_statistics_for_evaluation_and_act(env):
    settings = {"gamma": 0, "n_step": 1, "lr": 0.02, "update_interval": 2}
    agent = trained("dqn", env, 1000, "run", **settings)
    loaded = package.load("run", env=normalized_climb)
    for one in (agent, loaded):
        assert one.evaluate().returns == [20, 20]
    assert score_in(loaded.make_env(), loaded) == 20
    assert_allclose(loaded.make_env().obs_rms.mean, 50, atol=0.5)
    # Without them, the same weights see every step as the highest so far.
    assert score_in(normalized_climb(), loaded) < 15


def test_weights_without_statistics_are_evaluated_with_new_ones_and_a_warning(caplog):
    quick("dqn", normalized_climb).save("weights.safetensors")
    agent = quick("dqn", normalized_climb)
    agent.load("weights.safetensors")
    agent.evaluate()
    assert "lacks the statistics" in caplog.text
    assert agent.make_env().update_running_mean


def test_statistics_reach_an_eval_env():
    own = normalized_climb()
    agent = trained("dqn", normalized_climb, 210, eval_env=own)
    agent.evaluate()
    assert_allclose([own.obs_rms.mean[0], own.obs_rms.count], [47.7, 221], atol=2)
    assert own.update_running_mean


def test_an_eval_env_that_lacks_the_normaliser_is_refused():
    bare = Coin()
    bare.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    agent = quick("dqn", lambda: gym.wrappers.NormalizeObservation(Coin()), eval_env=bare)
    agent.train(1, quiet=True)
    with pytest.raises(UsageError, match="training had 1 NormalizeObservation"):
        agent.evaluate()
