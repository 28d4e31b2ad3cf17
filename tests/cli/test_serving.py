"""What outlives training: an export that returns actions, and a saved agent."""

import json
import sys
from collections import namedtuple
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from short_runs import short
from toy_games import TICTACTOE
from user_envs import normalized_climb

import twinrl as package
from examples import poker
from twinrl import kit
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.common.core.leaves import leaves, take_apart
from twinrl.errors import UsageError

NUMBERS = spaces.Box(-1, 1, (3,))
CAMERA = spaces.Box(0, 255, (9, 8, 3), np.uint8)
SIGHTS = spaces.Dict(camera=CAMERA, room=spaces.Discrete(3, start=2), place=NUMBERS)
FLAGS = spaces.Dict(place=NUMBERS, action_mask=spaces.MultiBinary(4))
DIALS = spaces.MultiDiscrete([3, 2, 3], start=[1, 0, -1])
MIXED = spaces.Dict(
    gear=spaces.Discrete(3), wheel=spaces.Box(2, 5, (2, 1)), lamps=spaces.MultiBinary(2)
)


class Shown(gym.Env):
    """Random observations, and random masks of so many flags."""

    def __init__(self, observations, actions, flags=0):
        self.observation_space, self.action_space, self.flags = observations, actions, flags

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.show()

    def step(self, action):
        obs, info = self.show()
        return obs, 0.0, False, False, info

    def show(self):
        mask = {"action_mask": self.np_random.random(self.flags) < 0.6} if self.flags else {}
        return self.observation_space.sample(), mask


def shaken(agent):
    """New weights would choose much the same action everywhere."""
    rng = np.random.default_rng(0)
    for network in agent.policy.networks:
        if network.name != "normalizer":
            own = {k: x + rng.normal(0, 0.3, x.shape) for k, x in network.state().items()}
            network.load_state({k: abs(x) if "var" in k else x for k, x in own.items()})
    return agent


def assert_serves(agent, steps=12):
    """Step by step, by ONNX Runtime, from what the environment gives."""
    agent.export("policy.onnx", actions=True)
    policy, env = onnxruntime.InferenceSession("policy.onnx"), agent.make_env()
    dtypes = {"tensor(float)": "float32", "tensor(int64)": "int64", "tensor(uint8)": "uint8"}
    state, (obs, info) = agent.actor_state(), env.reset(seed=1)
    carried = state.array.copy()
    for _ in range(steps):
        names = ["/".join(["obs", *map(str, path)]) for path, _ in leaves(env.observation_space)]
        parts = zip(names, take_apart(env.observation_space, obs, ""), strict=True)
        given = dict(parts) | {"mask": info.get("action_mask"), "state": carried[0]}
        inputs = {
            x.name: np.asarray(given[x.name], dtypes.get(x.type, "bool"))[None]
            for x in policy.get_inputs()
        }
        action = agent.act(obs, info.get("action_mask"), state=state)
        expected, found = take_apart(env.action_space, action, ""), policy.run(None, inputs)
        if carried.size:
            carried = found.pop()
        for own, (served,) in zip(expected, found, strict=True):
            assert (served.shape, served.dtype.kind) == (np.shape(own), np.asarray(own).dtype.kind)
            assert_allclose(served, own, atol=1e-4)
        obs, *_, info = env.step(action)
    return [x.name for x in (*policy.get_inputs(), *policy.get_outputs())]


@pytest.mark.parametrize("name", [x for x in ALGORITHMS if x != "afterstate"])
def test_every_algorithm_serves_its_actions(name):
    assert_serves(shaken(find(name)(**short(name))), steps=4)


@pytest.mark.parametrize(
    ("name", "env", "settings", "names"),
    [
        ("ppo", (SIGHTS, DIALS, 8), {}, "obs/camera obs/room obs/place mask action"),
        ("dqn", (SIGHTS, DIALS, 8), {}, "obs/camera obs/room obs/place mask action"),
        ("ppo", (CAMERA, MIXED, 7), {}, "obs mask action/gear action/wheel action/lamps"),
        ("dqn", (CAMERA, spaces.MultiBinary((2, 2))), {"frame_stack": 2}, "obs action"),
        (
            "dqn",
            (FLAGS, spaces.Discrete(4, start=3)),
            {"frame_stack": 2},
            "obs/place obs/action_mask action",
        ),
        ("ppo", (spaces.Discrete(5), spaces.Box(-3, 3, (2,), int)), {}, "obs action"),
        (
            "sac",
            (NUMBERS, spaces.Tuple([NUMBERS, spaces.Box(4, 9, ())])),
            {},
            "obs action/0 action/1",
        ),
        ("ppo", (NUMBERS, DIALS, 8), {"recurrent": "lstm"}, "obs mask state action next_state"),
        ("ppo", (SIGHTS, NUMBERS), {"critic_only": ["camera"]}, "obs/room obs/place action"),
    ],
)
def test_every_kind_of_space_is_served(backend_name, name, env, settings, names):
    agent = find(name)(lambda: Shown(*env), backend=backend_name, hidden=[8], **settings)
    assert sorted(assert_serves(shaken(agent))) == sorted(names.split())


def test_it_takes_what_goes_into_normalize_observation():
    agent = PPO(**short("ppo", env=normalized_climb, env_kwargs=None))
    agent.train(quiet=True)
    agent.export("policy.onnx", actions=True)
    env = agent.make_env()
    seen, raw = env.reset(seed=0)[0], env.unwrapped.reset(seed=0)[0]
    (found,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": np.float32([raw])})
    assert_allclose(found[0], agent.act(seen), atol=1e-5)


def test_torchs_and_nnablas_files_serve_too(nnb_outputs):
    agent = shaken(DQN(lambda: Shown(NUMBERS, DIALS, 8), hidden=[8]))
    rng = np.random.default_rng(0)
    obs, mask = rng.uniform(-1, 1, (9, 3)).astype(np.float32), rng.random((9, 8)) < 0.6
    for file in ("policy.pt2", "policy.nnb"):
        agent.export(file, actions=True)
    program = torch.export.load("policy.pt2").module()
    assert_equal(program(torch.tensor(obs), torch.tensor(mask)).numpy(), agent.act(obs, mask))
    assert_equal(nnb_outputs("policy.nnb", obs, np.float32(mask)), agent.act(obs, mask))


def test_a_game_is_served_from_a_seat_unless_it_must_be_mixed():
    agent = shaken(PPO(TICTACTOE, hidden=[8]))
    agent.export("policy.onnx", actions=True)
    env = agent.make_env()
    env.reset(seed=0)
    env.step(4)
    obs = env.last()[0]
    inputs = {f"obs/{key}": np.float32([x]) for key, x in obs.items()} | {"obs/seat": np.array([1])}
    (found,) = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    assert found.tolist() == [agent.act(obs, player="player_2")]
    with pytest.raises(UsageError, match="must be mixed"):
        PPO(poker.Kuhn).export("bluff.onnx", actions=True)


def test_what_would_act_otherwise_is_not_written():
    class Contrary(kit.PolicyWrapper):
        def act(self, obs, mask, state, mode):
            decision = super().act(obs, mask, state, mode)
            return decision._replace(action=1 - decision.action)

    class Own(DQN):
        def make_policy(self):
            return Contrary(super().make_policy())

    Path("policy.onnx").write_text("the earlier one")
    with pytest.raises(UsageError, match="act differently on 16 of 16"):
        Own("CartPole-v1").export("policy.onnx", actions=True)
    assert Path("policy.onnx").read_text() == "the earlier one"
    for agent, file, message in [
        (find("afterstate")(**short("afterstate")), "a.onnx", "not a score for each action"),
        (DQN("CartPole-v1"), "a.h5", "has no --actions"),
        (DQN("CartPole-v1"), "a.bin", "name a format"),
    ]:
        with pytest.raises(UsageError, match=message):
            agent.export(file, actions=True)


def test_an_onnx_file_says_what_it_is(twinrl):
    twinrl("dqn --env Taxi-v4 --final-step 7 --seed 3 --evaluate-interval 0 --logdir logs/taxi")
    for flag, inputs, outputs in [
        ("", {"obs"}, {"q_values"}),
        ("--actions", {"obs", "mask"}, {"action"}),
    ]:
        assert twinrl(f"export logs/taxi {flag} --output policy.onnx").status == 0
        said = {x.key: json.loads(x.value) for x in onnx.load("policy.onnx").metadata_props}
        assert (said["twinrl_inputs"].keys(), said["twinrl_outputs"].keys()) == (inputs, outputs)
        assert "Discrete(500)" in said["twinrl_inputs"]["obs"]
        run = {"run": "taxi", "algorithm": "dqn", "env": "Taxi-v4", "seed": 3, "step": 7}
        assert said["twinrl_run"] == run


@pytest.mark.parametrize(
    ("name", "settings"), [("dqn", {"dueling": True}), ("ppo", {"activation": "elu"})]
)
def test_a_saved_agent_acts_with_no_environment_and_no_settings(backend_name, name, settings):
    env = Shown(SIGHTS, DIALS, 8)
    agent = shaken(find(name)(env, hidden=[5], **settings))
    agent.save("first.safetensors")
    package.load("first.safetensors").save("again")
    loaded = package.load("again", backend=backend_name)
    for seed in range(5):
        obs, info = env.reset(seed=seed)
        assert_equal(loaded.act(obs, info["action_mask"]), agent.act(obs, info["action_mask"]))
    with pytest.raises(UsageError, match="under action masks"):
        loaded.act(obs)


def test_a_saved_agent_is_evaluated_and_keeps_no_secret(twinrl):
    agent = DQN("CartPole-v1", hidden=[5])
    agent.save("agent.safetensors")
    assert (
        json.loads(twinrl("eval agent.safetensors --json").out)["returns"]
        == agent.evaluate().returns
    )
    keywords = {"api_key": "hunter2hunter2"}
    DQN(lambda api_key: Shown(NUMBERS, DIALS), env_kwargs=keywords).save("secret.safetensors")
    assert b"hunter2" not in Path("secret.safetensors").read_bytes()
    agent.weights.save(Path("bare.safetensors"), {})
    assert "holds only weights" in twinrl("eval bare.safetensors").err


def test_keywords_that_cannot_be_stored_do_not_cost_the_weights(caplog):
    size = namedtuple("Size", "width height")(2, 3)
    agent = DQN(lambda size: Shown(NUMBERS, DIALS), env_kwargs={"size": size})
    agent.save("agent.safetensors")
    assert "holds only the weights" in caplog.text
    agent.load("agent.safetensors")


@pytest.mark.parametrize(
    ("module", "extra", "line"),
    [
        ("imageio_ffmpeg", "video", "eval run --video play.gif"),
        ("h5py", "hdf5", "cql --dataset run/config.json"),
        ("h5py", "hdf5", "record run --episodes 1 --dataset mine/play-v0"),
        ("graphviz", "graph", "graph dqn"),
    ],
)
def test_a_missing_extra_is_named(twinrl, monkeypatch, module, extra, line):
    twinrl("dqn --env CartPole-v1 --final-step 0 --logdir run")
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "twinrl.cli.graph", raising=False)
    status, _, err = twinrl(line)
    assert (status, f'pip install "twinrl[{extra}]"' in err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_dry_run_shows_the_settings_for_that_environment(twinrl):
    status, out, _ = twinrl("dqn --env CartPole-v1 --final-step 400000 --dry-run")
    shown = dict(line.split(maxsplit=1) for line in out.splitlines() if line.startswith("  "))
    expected = {"--preset": "vector", "--hidden": "128 128", "--lr-duration": "400_000"}
    assert (status, shown.items() >= expected.items()) == (0, True)
    assert "--priority-exponent" not in shown
    assert not list(Path().iterdir())
