"""Gymnasium's vector environments, in each autoreset mode."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_equal
from toy_envs import Counter
from user_envs import CameraAndSwitch, Coin, Curriculum, Faulty, normalized_climb, quick, trained
from watching import stored

import twinrl as package
from twinrl.errors import NonFiniteError, UsageError

every_mode = pytest.mark.parametrize("mode", AutoresetMode)


class Copying(gym.ObservationWrapper):
    """Counter reuses its array, which would spoil Gymnasium's own `final_obs`."""

    def observation(self, obs):
        return obs.copy()


def counters(mode, kind=SyncVectorEnv):
    """Episodes of 2 steps that are truncated and pay 1, and of 3 that terminate and pay 10."""
    given = [([2], [1], "truncated"), ([3], [10], "terminated")]
    return kind([lambda own=own: Copying(Counter(*own)) for own in given], autoreset_mode=mode)


@every_mode
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_transition_joins_two_episodes(mode, kind):
    envs = counters(mode, kind)
    agent = trained("dqn", envs, 40, n_step=1, gamma=0.5, frame_stack=2)
    rows = stored(agent)
    found = zip(
        rows["obs"] % 100, rows["next_obs"] % 100, rows["reward"], rows["discount"], strict=True
    )
    assert {(*before, *after, reward, discount) for before, after, reward, discount in found} == {
        (0, 0, 0, 1, 1, 0.5),
        (0, 1, 1, 2, 1, 0.5),
        (0, 0, 0, 1, 10, 0.5),
        (0, 1, 1, 2, 10, 0.5),
        (1, 2, 2, 3, 10, 0),
    }
    assert_equal(rows["obs"] // 100, rows["next_obs"] // 100)
    assert {(x["return"], x["length"]) for x in agent.statistics.recent} == {(2, 2), (30, 3)}
    assert agent.evaluate(5).returns == [2, 30, 2, 30, 2]
    agent.close()
    assert not envs.closed
    envs.close()


@every_mode
def test_returns_follow_each_environment_even_if_it_sits_rounds_out(mode):
    plain = {"normalize_obs": False, "normalize_rewards": False, "gamma": 0.5, "rollout_steps": 12}
    agent = quick("ppo", counters(mode), **plain)
    agent.learner.learn = lambda: None
    while agent.learner.memory.room:
        agent.train(agent.step + 1, quiet=True)
    returns, _ = agent.learner.returns(
        agent.learner.prepared_rollout(), lambda obs, mask: np.full(len(obs), 8.0), 1
    )
    columns = agent.learner.memory.columns
    short, long = (returns[columns["reward"] == paid].tolist() for paid in (1, 10))
    assert (short[:4], long[:3]) == ([3.5, 5, 3.5, 5], [17.5, 15, 10])
    assert len(returns) == agent.step >= 11


def test_every_row_of_a_rollout_was_chosen_by_its_own_policy():
    agent = quick("ppo", gym.make_vec("CartPole-v1", 8), rollout_steps=64)
    left_over, learn = [], agent.learner.prepared_rollout
    agent.learner.prepared_rollout = lambda: (
        left_over.append(len(agent.source.open().pending)) or learn()
    )
    agent.train(1000, quiet=True)
    assert set(left_over) == {0}


@every_mode
@pytest.mark.parametrize("name", ["dqn", "ppo", "pqn", "sac"])
def test_dict_observations_and_every_family_train(mode, name):
    make = functools.partial(CameraAndSwitch, continuous=name == "sac")
    agent = trained(name, SyncVectorEnv([make] * 3, autoreset_mode=mode), 40, convs=(2, 8, 8))
    assert (agent.config.num_envs, agent.builder.clock.episodes) == (3, 6)
    assert agent.update.count


def test_ppo_learns_gymnasiums_own_vector_cartpole():
    envs = gym.make_vec("CartPole-v1", 64, vectorization_mode="vector_entry_point")
    agent = package.algorithms.find("ppo")(envs, evaluate_interval=0)
    agent.train(30_000, quiet=True)
    assert agent.evaluate().mean_return > 200


def test_evaluation_leaves_gymnasiums_own_alone():
    plain, evaluated = (
        trained("ppo", gym.make_vec("CartPole-v1", 4), 200, evaluate_interval=n) for n in (0, 30)
    )
    assert_equal(evaluated.state(), plain.state())


def test_borrowing_a_users_vector_environment_is_said_once(caplog):
    trained("ppo", SyncVectorEnv([Coin] * 2), 64, evaluate_interval=9)
    assert caplog.text.count("Give an eval_env") == 1


def test_a_resume_starts_new_episodes_says_so_and_keeps_a_curriculum(caplog):
    trained("ppo", SyncVectorEnv([Curriculum] * 3), 100, "run")
    envs = SyncVectorEnv([Curriculum] * 3)
    assert package.resume("run", env=envs, final_step=140, quiet=True).step == 140
    assert "not an exact resume" in caplog.text
    assert min(envs.get_attr("episodes")) > 7


class SavingCartPoles(CartPoleVectorEnv):
    def state_dict(self):
        return [self.state, self.steps, self.prev_done, self.np_random.bit_generator.state]

    def load_state_dict(self, state):
        self.state, self.steps, self.prev_done, self.np_random.bit_generator.state = state


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_one_that_saves_itself_resumes_exactly_in_mid_round(name, caplog):
    def make():
        return gym.wrappers.vector.NormalizeObservation(SavingCartPoles(5, max_episode_steps=7))

    trained(name, make(), 103, "run", evaluate_interval=40)
    resumed = package.resume("run", env=make(), final_step=200, quiet=True)
    assert_equal(resumed.state(), trained(name, make(), 200).state())
    assert not caplog.text


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_normalisers_inside_keep_their_statistics(kind):
    with trained("dqn", lambda: kind([normalized_climb] * 2), 420, "run"):
        loaded = package.load("run", env=normalized_climb)
    assert_allclose(loaded.make_env().obs_rms.mean, 48, atol=2)


def test_ale_pys_vector_environment_trains():
    envs = gym.make_vec("ALE/Pong-v5", 2, max_num_frames_per_episode=100)
    agent = trained("dqn", envs, 60, convs=(2, 8, 8))
    assert agent.builder.clock.episodes >= 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"num_envs": 3}, "--num-envs is 3, but .* holds 2"), ({"workers": 2}, "cannot split")],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        quick("ppo", SyncVectorEnv([Coin] * 2), **settings)


def test_a_bad_row_is_named_by_its_step():
    envs = SyncVectorEnv([Coin, lambda: Faulty(lambda o, r, *rest: (o, np.nan, *rest), 3)])
    with pytest.raises(NonFiniteError, match="step 6: a reward is nan"):
        trained("dqn", envs, 20, "run")
    assert package.resume("run", env=SyncVectorEnv([Coin] * 2), quiet=True).step == 20


def test_a_wrongly_declared_mode_is_refused():
    class Mislabelled(gym.vector.VectorWrapper):
        unwrapped = property(lambda self: self)
        metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    with pytest.raises(UsageError, match='mode is NextStep, but the info has "final_obs"'):
        trained("dqn", Mislabelled(counters(AutoresetMode.SAME_STEP)), 20)
