"""`twinrl record`, checked with Minari's own reader, and datasets that Minari itself wrote."""

import json
import signal
import sys
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_equal
from recorded import random_play
from toy_envs import SPACES
from user_envs import Coin, quick, trained
from watching import contents, stored

from twinrl.algorithms import find
from twinrl.common.core.leaves import take_apart
from twinrl.common.datasets import minari_reading
from twinrl.common.envs.catalog import EnvironmentConfig, find_env_spec
from twinrl.errors import UsageError


@pytest.fixture(autouse=True)
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def assert_it_replays(dataset_id, env=None):
    """Minari's episodes are what its environment gives for their seeds and actions."""
    dataset = minari.load_dataset(dataset_id)
    env = env or dataset.recover_environment()
    space = env.observation_space
    for episode, notes in zip(
        dataset, dataset.storage.get_episode_metadata(dataset.episode_indices), strict=True
    ):
        columns = take_apart(space, episode.observations, "observations")
        obs, _ = env.reset(seed=notes["seed"])
        for t in range(len(episode) + 1):
            assert_equal(take_apart(space, obs, "obs"), [column[t] for column in columns])
            if t < len(episode):
                obs, *rest, _ = env.step(episode.actions[t])
                assert rest == [episode.rewards[t], episode.terminations[t], episode.truncations[t]]
    return dataset


def test_a_mix_of_random_and_trained_play(twinrl):
    agent = trained("sac", "Pendulum-v1", 30, "run", env_kwargs={"max_episode_steps": 9})
    env = """--env Pendulum-v1 --env-kwargs '{"max_episode_steps": 9}'"""
    for player in (env, "run --append", "run --append --sample", "run --append --noise 0.1"):
        assert twinrl(f"record {player} --episodes 2 --dataset own/mix-v0").status == 0
    dataset = assert_it_replays("own/mix-v0")
    assert (len(dataset), dataset.total_steps) == (8, 72)
    assert len({x.observations[0, 0] for x in dataset}) == 8
    is_best = [np.allclose(x.actions, agent.act(x.observations[:-1]), atol=1e-5) for x in dataset]
    assert is_best == [False] * 2 + [True] * 2 + [False] * 4
    assert find("iql")(dataset="own/mix-v0").config.env_kwargs == {"max_episode_steps": 9}


@pytest.mark.parametrize("space", [x for x in SPACES if x not in ("text", "sequence")])
def test_every_kind_of_observation_is_kept_without_loss(twinrl, space):
    kwargs = {"space": space}
    line = f"record --env Signal-v0 --env-kwargs '{json.dumps(kwargs)}' --episodes 4 --dataset a-v0"
    assert twinrl(line).status == 0
    dataset = assert_it_replays("a-v0", env := gym.make("Signal-v0", **kwargs))
    has_images = find_env_spec(
        EnvironmentConfig(env="Signal-v0", env_kwargs=kwargs)
    ).observations.has_images
    convs = {"convs": (2, 2, 2)} if has_images else {}
    agent = find("cql")(dataset="a-v0", batch_size=2, hidden=(), **convs)
    agent.prepare()
    shown = [env.unwrapped.signals[int(x.actions[0] - 5 == x.rewards[0])] for x in dataset]
    assert_equal(stored(agent)["obs"], agent.env_spec.observations.encode_batch(shown)[0])


@pytest.mark.parametrize("name", ["ppo", "r2d2"])
def test_a_recurrent_agent_is_recorded_with_its_memory(twinrl, name):
    agent = trained(name, "CartPole-v1", 0, "run", recurrent="gru", num_envs=1)
    assert twinrl("record run --episodes 3 --dataset a-v0").status == 0
    for episode in assert_it_replays("a-v0"):
        state = agent.actor_state()
        assert [agent.act(x, state=state) for x in episode.observations[:-1]] == [*episode.actions]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Masked-v0", {}),
        ("CartPole-v1", {"frame_stack": 3, "wrapper": ["gymnasium.wrappers:TimeAwareObservation"]}),
        ("user_envs:CameraAndSwitch", {"frame_stack": 2, "convs": (2, 2, 2)}),
    ],
)
def test_a_dataset_gives_what_playing_it_would_have_stored(env, settings):
    own = {key: settings[key] for key in settings.keys() & {"wrapper"}}
    folder = random_play(env, **own)
    dataset = minari.MinariDataset(f"{folder}/data")
    seeds = [x["seed"] for x in dataset.storage.get_episode_metadata(dataset.episode_indices)]
    actions = iter(np.concatenate([x.actions for x in dataset]))
    offline = quick("cql", env, dataset=folder, n_step=3, **settings)
    offline.prepare()
    settings = settings | {"gamma": offline.config.gamma, "clip_rewards": False}
    online = quick("dqn", env, n_step=3, update_start=999, **settings)
    online.source._draw_seed = iter([*seeds, 0]).__next__
    online.policy.explore = lambda values, mask: np.array([next(actions)])
    online.train(dataset.total_steps, quiet=True)
    assert_equal(stored(offline), stored(online))


class Levers(Coin):
    """The first lever may not be pulled, unless it is `free`."""

    action_space = gym.spaces.Dict(a=gym.spaces.Discrete(2), b=gym.spaces.Discrete(2))

    def __init__(self, free):
        self.free = free

    def info(self):
        return {"action_mask": {"a": np.array([1, self.free]), "b": np.array([1, 1])}}


gym.register("Levers-v0", Levers)


@pytest.mark.parametrize("free", [0, 1])
@pytest.mark.parametrize("player", ["dqn", "ppo"])
def test_the_masks_of_several_choices(twinrl, player, free):
    trained(player, "Levers-v0", 0, "run", env_kwargs={"free": free})
    assert twinrl("record run --episodes 1 --epsilon 1 --dataset a-v0").status == 0
    agent = find("cql")(dataset="a-v0", batch_size=2)
    agent.prepare()
    assert stored(agent)["mask"].tolist() == [[1, 1, free, free]] * 5


def test_an_atari_game_that_is_cut_short(twinrl):
    line = "record --env ALE/Pong-v5 --episodes 1 --evaluate-max-steps 30 --dataset pong-v0"
    assert "1 were truncated" in twinrl(line).out
    (episode,) = minari.load_dataset("pong-v0")
    assert (episode.truncations.tolist(), episode.terminations.any()) == ([0] * 29 + [1], 0)
    agent = find("cql")(dataset="pong-v0", batch_size=2, hidden=(), convs=(2, 2, 2))
    agent.prepare()
    assert_equal(stored(agent)["obs"][20], episode.observations[20])


class Stopping(Coin):
    """In the middle of the third episode, it fails or the process gets a signal."""

    steps = 0

    def __init__(self, number):
        self.number = number

    def pay(self, action):
        self.steps += 1
        if self.steps == 13:
            if not self.number:
                raise ConnectionError("the simulator has gone")
            signal.raise_signal(self.number)
        return 0.0


gym.register("Stopping-v0", Stopping)


@pytest.mark.parametrize(("number", "code"), [(0, 1), (signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_recording_that_is_stopped_keeps_its_whole_episodes(twinrl, number, code):
    kwargs = json.dumps({"number": number})
    line = f"record --env Stopping-v0 --env-kwargs '{kwargs}' --episodes 9 --dataset a-v0"
    status, _, err = twinrl(line)
    assert (status, "adding 2 episodes to a-v0" in err) == (code, True)
    assert [len(x) for x in minari.load_dataset("a-v0")] == [5, 5]
    assert [path.name for path in Path("minari").iterdir()] == ["a-v0"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--env CartPole-v1 --dataset a-v0", "a-v0 exists already"),
        ("--env Acrobot-v1 --dataset a-v0 --append", "cannot add to a-v0"),
        ("--env CartPole-v1 --dataset data.npz", "cannot name a Minari dataset"),
        ("--env CartPole-v1 --dataset b-v0 --epsilon 0.1", "--epsilon needs a RUN"),
        ("--dataset b-v0", "name a RUN"),
    ],
)
def test_a_refusal_changes_nothing(twinrl, line, words):
    twinrl("record --env CartPole-v1 --episodes 1 --dataset a-v0")
    before = contents(".")
    status, _, err = twinrl(f"record --episodes 1 {line}")
    assert (status, words in err, contents(".")) == (2, True, before)


def test_without_minari_its_extra_is_named(twinrl, monkeypatch):
    for name in [x for x in sys.modules if x.partition(".")[0] == "minari"]:
        monkeypatch.setitem(sys.modules, name, None)
    for line in ("bc --dataset a-v0", "record --env CartPole-v1 --episodes 1 --dataset a-v0"):
        status, _, err = twinrl(line)
        assert (status, 'pip install "twinrl[minari]"' in err) == (2, True)


def by_minari(env, data_format="hdf5", **changes):
    """Two episodes of two steps, of which the first is truncated."""
    episodes = [
        {
            "observations": np.full((3, *env.observation_space.shape), x, np.float32),
            "actions": np.array([0, 1]),
            "rewards": [x, 2 * x],
            "terminations": [False, x == 2],
            "truncations": [False, x == 1],
        }
        for x in (1, 2)
    ]
    buffers = [EpisodeBuffer(**episodes[0]), EpisodeBuffer(**episodes[1] | changes)]
    return minari.create_dataset_from_buffers("theirs-v0", buffers, env, data_format=data_format)


pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_dataset_that_minari_wrote(data_format):
    dataset = by_minari(gym.make("CartPole-v1", max_episode_steps=7), data_format)
    for given in ("theirs-v0", "minari/theirs-v0", "minari/theirs-v0/data", dataset):
        agent = find("cql")(dataset=given, batch_size=2, gamma=0.5, n_step=1)
        agent.train(1, quiet=True)
        assert_allclose(stored(agent)["discount"], [0.5, 0.5, 0.5, 0])
        assert agent.config.env_kwargs == {"max_episode_steps": 7}
    best = dataset.filter_episodes(lambda episode: episode.rewards.sum() > 4)
    agent = find("cql")(dataset=best, batch_size=2, n_step=1)
    agent.prepare()
    assert stored(agent)["reward"].tolist() == [2, 4]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_episodes_are_read_once_each_and_in_order(data_format, monkeypatch):
    monkeypatch.setattr(minari_reading, "_EPISODES_AT_A_TIME", 5)
    obs, action = np.zeros((2, 4), np.float32), np.array([0])
    same = {"observations": obs, "actions": action, "terminations": [True], "truncations": [False]}
    buffers = [EpisodeBuffer(rewards=[x], **same) for x in range(23)]
    env = gym.make("CartPole-v1")
    whole = minari.create_dataset_from_buffers("many-v0", buffers, env, data_format=data_format)
    odd = whole.filter_episodes(lambda episode: episode.rewards[0] % 2 == 1)
    for dataset, rewards in ((whole, range(23)), (odd, range(1, 23, 2))):
        agent = find("cql")(dataset=dataset, batch_size=2)
        agent.prepare()
        assert stored(agent)["reward"].tolist() == list(rewards)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rewards": [0, np.nan]}, "step 1 of episode 1, in rewards"),
        ({"actions": np.array([3, 0])}, "step 0 of episode 1, in actions"),
        ({"observations": np.zeros((2, 4), "f")}, "observations of episode 1 has 2 rows"),
    ],
)
def test_what_is_wrong_with_it_is_named(changes, words):
    by_minari(gym.make("CartPole-v1"), **changes)
    with pytest.raises(UsageError, match=words):
        find("bc")(dataset="theirs-v0", batch_size=2).prepare()


def test_nothing_that_a_dataset_names_is_imported(caplog):
    by_minari(gym.make("CartPole-v1"))
    Path("trap.py").write_text("open('imported', 'w').close()")
    file = Path("minari/theirs-v0/data/metadata.json")
    metadata = json.loads(file.read_text())
    spec = json.loads(metadata["env_spec"]) | {"id": "Trap-v0", "entry_point": "trap:Env"}
    file.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    find("bc")(dataset="theirs-v0", batch_size=2).train(2, quiet=True)
    assert "there are no evaluations" in caplog.text
    with pytest.raises(UsageError, match=r"would have to be imported.*--env trap:Trap-v0"):
        find("dqn")(dataset="theirs-v0")
    assert not Path("imported").exists()
