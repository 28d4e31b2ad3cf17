"""Datasets as people and other libraries log them."""

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_equal
from recorded import random_play
from scripted_envs import Scripted
from user_envs import Climb, Coin, trained
from watching import stored

from twinrl.algorithms import find
from twinrl.common.datasets import minari_writing
from twinrl.errors import UsageError


def steps(obs, actions, **more):
    zeros = np.zeros(len(obs))
    columns = {"rewards": zeros, "terminations": zeros + 1, "truncations": zeros}
    return {"observations": obs, "actions": actions} | columns | more


def filled(name, **settings):
    agent = find(name)(batch_size=4, **settings)
    agent.prepare()
    return agent


def test_continuous_actions_that_were_logged_as_whole_numbers():
    obs = np.eye(2)[np.arange(200) % 2]
    agent = find("iql")(dataset=steps(obs, np.int64(obs @ [[15, 6], [9, 80]])))
    agent.train(200, quiet=True)
    assert_allclose(agent.act(obs[:2]), [[15, 6], [9, 80]], atol=2)
    with pytest.raises(UsageError, match="store them as floats"):
        find("bc")(dataset=steps(obs, np.int64(obs @ [[150, 6], [9, 80]])))


def test_actions_outside_the_box_are_clipped_and_counted(caplog):
    actions = np.float32([[2.3], [1], [-7], [2]])
    agent = filled("bc", env="Pendulum-v1", dataset=steps(np.zeros((4, 3)), actions))
    assert_allclose(
        agent.env_spec.actions.decode_batch(stored(agent)["action"]), [[2], [1], [-2], [2]]
    )
    assert "2 of the 4 actions were clipped" in caplog.text


@pytest.mark.parametrize("masks", ["method", "info"])
def test_a_dataset_without_the_environments_masks(masks):
    settings = {"env": Scripted, "env_kwargs": {"masks": masks}}
    lacking = steps(np.zeros((9, 2)), np.zeros(9, int))
    for name in ("dqn", "cql"):
        with pytest.raises(UsageError, match=r"but the dataset has none.*action_masks"):
            filled(name, dataset=lacking, **settings)
        whole = lacking | {"action_masks": np.ones((9, 3))}
        assert len(filled(name, dataset=whole, **settings).learner.memory) == 9
    with pytest.raises(UsageError, match="rename it if it is action_masks"):
        filled("cql", dataset=lacking | {"action_mask": np.ones((9, 3))})


@pytest.mark.parametrize("has_timeouts", [True, False])
def test_d4rl(has_timeouts, caplog):
    obs = np.float32([0, 1, 2, 10, 11, 20])[:, None]
    columns = {"observations": obs, "next_observations": obs + 1, "actions": np.sin(obs)}
    columns |= {"rewards": np.ones(6), "terminals": np.arange(6) == 4}
    dataset = columns
    if has_timeouts:
        dataset = "hopper_medium-v2.hdf5"
        with h5py.File(dataset, "w") as file:
            file.update(columns | {"timeouts": np.arange(6) == 2, "infos/qpos": obs})
            file["metadata/algorithm"] = "SAC"
    batch = stored(filled("iql", dataset=dataset, n_step=2, gamma=0.5))
    assert_equal(batch["next_obs"][:, 0], [2, 3, 3, 12, 12, 21])
    assert_equal(batch["discount"], [0.25, 0.25, 0.5, 0, 0, 0.5])
    assert not caplog.text


@pytest.fixture
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def write_pong(frameskip):
    env = gym.make("ALE/Pong-v5", frameskip=frameskip, repeat_action_probability=0)
    screens = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(30))]
    episode = EpisodeBuffer(
        observations=screens,
        actions=[0] * 30,
        rewards=[0] * 30,
        terminations=[False] * 30,
        truncations=[False] * 29 + [True],
    )
    minari.create_dataset_from_buffers("pong-v0", [episode, episode], env)


@pytest.mark.usefixtures("_own_datasets")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("preprocess", ["standard", "small"])
def test_minaris_raw_atari_screens_are_prepared_as_the_games_are(preprocess):
    write_pong(4)
    agent = filled("bc", dataset="pong-v0", preprocess=preprocess, convs=(2, 8, 8), hidden=(4,))
    assert agent.config.env_kwargs == {"repeat_action_probability": 0}
    batch, env = stored(agent), agent.make_env()
    env.reset(seed=0)
    played = [env.step(0)[0] for _ in range(29)][-1]
    # JPEG, and the ball's place, are all that differ.
    assert np.median(abs(batch["obs"][29].astype(int) - played)) <= 1
    assert_equal(batch["next_obs"][5, :3], batch["obs"][5, 1:])
    assert (batch["obs"][30, :3].any(), batch["obs"][30, 3].any()) == (False, True)


@pytest.mark.usefixtures("_own_datasets")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_screens_with_another_frame_skip_are_refused():
    write_pong(1)
    with pytest.raises(UsageError, match="frameskip of 1"):
        find("bc")(dataset="pong-v0")


class FourChannels(Coin):
    observation_space = gym.spaces.Box(0, 255, (48, 48, 4), np.uint8)

    def show(self):
        return np.full((48, 48, 4), 7 + self.t, np.uint8)


gym.register("FourChannels-v0", FourChannels)


@pytest.mark.parametrize("written_as", ["today", "pictures", "bytes"])
def test_a_recording_opens_and_grows_whichever_minari_wrote_it(twinrl, monkeypatch, written_as):
    line = "record --env FourChannels-v0 --dataset ./data-v0 --episodes 1 --append"
    with monkeypatch.context() as earlier:
        if written_as != "today":
            earlier.setattr(minari_writing, "_as_minari_can_hold", lambda space: space)
        if written_as == "pictures":
            earlier.setattr(minari_writing, "_is_picture", minari_writing._could_be_a_picture)
        twinrl(line)
    twinrl(line)
    with h5py.File("data-v0/data/main_data.hdf5") as file:
        kinds = {episode["observations"].dtype.kind for episode in file.values()}
    assert kinds == {"O" if written_as == "pictures" else "u"}
    batch = stored(filled("bc", dataset="./data-v0", convs=(2, 8, 8), hidden=(4,)))
    assert_equal(batch["obs"][:, 3, 0, 0], [7, 8, 9, 10, 11] * 2)
    if written_as == "today":
        assert minari.MinariDataset("data-v0/data")[1].observations.shape == (6, 48, 48, 4)


gym.register("Climb-v0", Climb)
NORMALIZED = {"env": "Climb-v0", "wrapper": ["gymnasium.wrappers:NormalizeObservation"]}


@pytest.mark.parametrize("env", [None, "Climb-v0", "none"])
def test_the_statistics_of_normalize_observation_go_with_a_recording(twinrl, env, exported_outputs):
    teacher = trained("dqn", steps=600, logdir="run", gamma=0.5, **NORMALIZED)
    twinrl("record run --episodes 8 --dataset ./data-v0")
    clone = find("bc")(
        env, dataset="./data-v0", **{} if env == "none" else {"evaluate_interval": 0}
    )
    clone.train(300, quiet=True)
    clone.export("policy.onnx", "onnx")
    ((logits, _),) = exported_outputs(np.float32([[5], [90]]), "policy.onnx")
    assert list(np.argmax(logits, axis=1)) == [0, 1]
    if env != "none":
        assert clone.evaluate().mean_return == teacher.evaluate().mean_return


def test_statistics_that_cannot_go_along_are_refused(twinrl):
    wrapper = f"--wrapper {NORMALIZED['wrapper'][0]}"
    status, _, err = twinrl(f"record --env Climb-v0 {wrapper} --episodes 1 --dataset ./data-v0")
    assert (status, "would change during the recording" in err) == (2, True)
    with pytest.raises(UsageError, match="lacks the statistics"):
        filled("bc", dataset=random_play("Climb-v0"), **NORMALIZED)
