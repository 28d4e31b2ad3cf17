"""What people have built for Stable-Baselines3."""

import gymnasium as gym
import pytest
from toy_envs import Counter
from user_envs import Camera, CameraAndSwitch, Coin, Counted, quick, trained
from watching import stored

import twinrl as package
from twinrl.errors import UsageError

vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
env_util = pytest.importorskip("stable_baselines3.common.env_util")
torch_layers = pytest.importorskip("stable_baselines3.common.torch_layers")


class Guarded(Coin):
    """Only the side that is shown may be named. Tails ends the episode."""

    def action_masks(self):
        return self.show() > 0

    def step(self, action):
        assert action == self.side, "illegal action"
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, action == 1, truncated, info


def test_a_vec_env_gives_its_masks_its_last_observations_and_its_kinds_of_end():
    agent = trained("dqn", env_util.make_vec_env(Guarded, 3), 300, n_step=1, gamma=0.5)
    rows = stored(agent)
    assert (rows["discount"] == 0.5 * (rows["action"] == 0)).all()
    assert max(episode["length"] for episode in agent.statistics.recent) <= 5
    # Counter reuses its array, which would spoil the last observation before twinrl sees it.
    copying = {"wrapper_class": gym.wrappers.FlattenObservation}
    counters = env_util.make_vec_env(Counter, 2, **copying)
    rows = stored(trained("dqn", counters, 18, n_step=1))
    assert (rows["next_obs"] == rows["obs"] + 1).all()
    assert (rows["discount"] > 0).all()


def test_its_wrappers_work_and_a_run_goes_on(caplog):
    def make():
        return vec_env.VecFrameStack(env_util.make_vec_env(Camera, 2), 2)

    agent = trained("ppo", make(), 40, "run", convs=(2, 8, 8), evaluate_interval=30)
    assert agent.env_spec.observations.spec.shape == (6, 40, 40)
    assert package.resume("run", env=make(), final_step=70, quiet=True).step == 70
    assert "not an exact resume" in caplog.text


def test_it_is_closed_only_if_twinrl_made_it():
    Counted.open_copies.clear()
    own = env_util.make_vec_env(Counted, 2)
    for env in (own, lambda: own, lambda: env_util.make_vec_env(Counted, 2)):
        trained("ppo", env, 8, evaluate_interval=8).close()
        assert len(Counted.open_copies) == 2


def test_vec_normalize_is_refused_with_a_remedy():
    env = vec_env.VecMonitor(vec_env.VecNormalize(vec_env.DummyVecEnv([Coin])))
    with pytest.raises(UsageError, match=r"VecNormalize.*normalize_obs"):
        quick("ppo", env)


def test_its_feature_extractors_become_networks(backend_name):
    camera = gym.spaces.Box(0, 255, (3, 40, 40), "uint8")
    extractor = torch_layers.CombinedExtractor(
        gym.spaces.Dict(camera=camera, switch=Coin.action_space)
    )
    network = package.from_torch(extractor)
    assert trained("ppo", CameraAndSwitch, 32, network=network, backend=backend_name).update.count
