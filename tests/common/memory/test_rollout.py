from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from step_rows import one_step
from watching import whole_rollout

import twinrl
from twinrl import kit
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Spec
from twinrl.common.memory.returns import RewardScaler, lambda_returns
from twinrl.common.memory.rollout import Rollout, shuffled_batches
from twinrl.common.nets.normalizer import merge_moments
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError


def test_lambda_returns_are_gae_plus_the_values():
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=6), rng.normal(size=7)
    errors = rewards + 0.9 * values[1:] - values[:-1]
    gae = [sum((0.9 * 0.7) ** k * error for k, error in enumerate(errors[t:])) for t in range(6)]
    found = lambda_returns(rewards, np.full(6, 0.9), values[1:], np.full(6, 0.7))
    assert_allclose(found, gae + values[:-1])


def targets(value, steps, lam=1, **settings):
    """The returns of one rollout on Counter, given a function that values observations."""
    plain = {"normalize_obs": False, "normalize_rewards": False, "evaluate_interval": 0}
    agent = PPO("Counter-v0", gamma=0.5, rollout_steps=steps, **plain | settings)
    return agent.learner.returns(
        whole_rollout(agent, steps), lambda obs, mask: value(obs[:, 0]), lam
    )[0].tolist()


@pytest.mark.parametrize(("ending", "last"), [("truncated", 5), ("terminated", 1), ("both", 1)])
def test_a_time_limit_is_not_death_and_no_return_crosses_an_end(ending, last):
    # Only the final observations, 2 and 102, are worth 8. The next episode's first is a decoy.
    def value(obs):
        return np.where(obs % 100 == 2, 8.0, 50.0)

    found = targets(value, 4, num_envs=1, env_kwargs={"lengths": [2], "ending": ending})
    assert found == [1 + last / 2, last] * 2


def test_each_environment_bootstraps_from_its_own_next_observation():
    found = targets(lambda obs: obs, 9, lam=0, num_envs=3, env_kwargs={"lengths": [2]})
    assert found == [1.5] * 3 + [2] * 3 + [51.5] * 3


def test_a_row_is_continued_by_its_own_environment_in_whatever_order_they_come():
    def empty():
        return Rollout(
            2, 2, {"obs": Spec(()), "mask": Spec((), "bool"), "action": Spec((), "int64")}
        )

    def step(env, t):
        return one_step(env=env, obs=10 * env + t, next_obs=10 * env + t + 1)

    first, second = empty(), empty()
    first.add(step(1, 0))
    first.add(step(1, 1))
    second.load_state(first.state())
    assert second.room == 2
    second.add(step(0, 0))
    second.add(step(0, 1))
    found = second.values(lambda obs, mask: obs)
    assert_equal(found, ([10, 11, 0, 1], [11, 12, 1, 2], [True, False, True, False]))


def test_clipped_rewards_are_what_the_returns_sum():
    counter = {"lengths": [2], "rewards": [5, -3], "ending": "terminated"}
    found = targets(lambda obs: obs, 2, num_envs=1, env_kwargs=counter, clip_rewards=True)
    assert found == [0.5, -1]


@pytest.mark.parametrize(
    ("rollout_steps", "batch_size", "num_envs", "updates", "note"),
    [
        (12, 4, 3, 6, None),
        (12, 5, 3, 6, None),
        (10, 4, 3, 6, "a rollout has 12 steps"),
        (2, 1, 12, 24, "a rollout has 12 steps"),
        (12, 64, 1, 2, "the whole rollout of 12 steps"),
    ],
)
def test_any_sizes_work(rollout_steps, batch_size, num_envs, updates, note, capsys):
    sizes = {"rollout_steps": rollout_steps, "batch_size": batch_size, "num_envs": num_envs}
    agent = PPO("CartPole-v1", epochs=2, evaluate_interval=0, **sizes)
    agent.train(12)
    assert agent.update.count == updates
    said = [line for line in capsys.readouterr().out.splitlines() if "rollout" in line]
    assert [note in line for line in said] == [True] * bool(note)


def test_an_epoch_shows_every_step_even_if_the_batch_does_not_divide():
    batches = shuffled_batches({"obs": np.arange(12)}, 5, np.random.default_rng(0))
    seen = np.concatenate([batch["obs"] for batch in batches])
    assert (len(seen), set(seen)) == (15, set(range(12)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rollout_steps": 1, "num_envs": 1}, "cannot be normalised"),
        ({"rollout_steps": 1e13}, "GB"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        PPO("CartPole-v1", **settings)


def test_running_moments_are_those_of_all_the_rows():
    rows = np.random.default_rng(0).integers(256, size=(50, 3)).astype(np.uint8)
    moments = {"count": 0, "mean": 0, "variance": 1}
    for batch in np.split(rows, [1, 20]):
        moments = merge_moments(moments, batch, 0.5)
    assert_allclose(moments["mean"], rows.mean(axis=0) / 2)
    assert_allclose(moments["variance"], rows.var(axis=0) / 4, rtol=1e-5)


def test_rewards_are_divided_by_the_spread_of_their_discounted_sums():
    rewards, decays = np.array([[2.0], [2], [4]]), np.array([[0.5], [0], [0.5]])
    assert_allclose(RewardScaler(1)(rewards, decays), rewards / np.std([2, 3, 4]), rtol=1e-6)


def test_the_normaliser_is_saved_with_the_weights_and_frozen_in_evaluation(tmp_path, backend_name):
    settings = {"env_kwargs": {"seen": 100}, "rollout_steps": 64, "lr": np.float32(0.01)}
    agent = PPO("Aim-v0", backend=backend_name, **settings)
    agent.train(128, logdir=tmp_path, quiet=True)
    loaded = twinrl.load(tmp_path)
    moments = loaded.state()["normalizer"]
    assert_allclose([moments["mean"].item(), moments["variance"].item()], [100, 1 / 3], atol=0.15)
    assert loaded.evaluate() == agent.evaluate()
    assert_equal(loaded.state()["normalizer"], moments)


def test_the_ratio_is_one_at_the_first_update_of_a_rollout():
    ratios = []

    class Watched(PPO):
        def policy_loss(self, log_prob, old_log_prob, advantage):
            ratios.append(abs(log_prob - old_log_prob).max())
            return super().policy_loss(log_prob, old_log_prob, advantage)

        def loss(self, batch):
            return super().loss(batch) | {"gap": ratios[-1]}

    sizes = {"rollout_steps": 64, "batch_size": 64, "epochs": 1, "log_interval": 64}
    Watched("Pendulum-v1", evaluate_interval=0, **sizes).train(192, logdir="run", quiet=True)
    gaps = [line["gap"] for line in read_metrics(Path("run")) if "gap" in line]
    assert gaps == pytest.approx([0] * 3, abs=1e-6)


def test_the_next_rollout_acts_with_the_moments_that_the_updates_used():
    seen = []

    class Watched(PPO):
        def plan(self):
            return [*super().plan(), kit.Host(lambda: seen.append(self.builder.normalizer.state()))]

    agent = Watched("Pendulum-v1", rollout_steps=64, batch_size=32, epochs=1, evaluate_interval=0)
    agent.train(64, quiet=True)
    assert seen[0]["count"] == 64
    assert_equal(seen, [agent.builder.normalizer.state()] * 2)
