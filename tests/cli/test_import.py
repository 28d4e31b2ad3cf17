"""Models that Stable-Baselines3 has really trained and saved, as runs."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import twinrl as library
from twinrl.algorithms.ppo import PPO
from twinrl.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VECTOR = spaces.Box(np.float32([-1, 90, 0]), np.float32([1, 120, 0.01]))
IMAGE = spaces.Box(0, 255, (38, 41, 3), np.uint8)
OBSERVATIONS = {
    "vector": VECTOR,
    "bytes": spaces.Box(0, 9, (5, 6), np.uint8),
    "small image": spaces.Box(0, 255, (5, 6, 2), np.uint8),
    "image": IMAGE,
    "dict": spaces.Dict([("z", VECTOR), ("camera", IMAGE), ("gear", spaces.Discrete(3))]),
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "box": spaces.Box(np.float32([0, -3]), np.float32([0.5, 1])),
    "choices": spaces.MultiDiscrete([2, 3]),
    "switches": spaces.MultiBinary(3),
}


class Noise(gym.Env):
    def __init__(self, observations="vector", actions="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        obs, reward = self.observation_space.sample(), 20 * self.np_random.random()
        return obs, reward, self.np_random.random() < 0.2, False, {}


def saved(name, observations="vector", actions="discrete", normalize=None, **settings):
    """The model, and the command that imports it."""
    kinds = {"observations": observations, "actions": actions}
    env = DummyVecEnv([lambda: Noise(**kinds)])
    env = env if normalize is None else VecNormalize(env, **normalize)
    policy = {"image": "CnnPolicy", "dict": "MultiInputPolicy"}.get(observations, "MlpPolicy")
    short = {"n_steps": 16} if name in ("PPO", "A2C") else {"buffer_size": 50, "learning_starts": 8}
    short |= {} if name == "A2C" else {"batch_size": 8}
    model = getattr(sb3, name)(policy, env, seed=1, **short | settings).learn(16)
    with torch.no_grad():
        # So that its actions differ from one observation to the next.
        for weight in model.policy.parameters():
            weight += 0.02 * torch.randn_like(weight)
    model.save("model")
    command = (
        f"import model.zip --env {__name__}:Noise --env-kwargs '{json.dumps(kinds)}' --logdir run"
    )
    if normalize is not None:
        env.save("statistics.pkl")
        command += " --vec-normalize statistics.pkl"
    return model, command


def refusal(twinrl, command):
    status, _, said = twinrl(command)
    assert status == 2
    return said


def sizes(*widths, **options):
    return {"policy_kwargs": {"net_arch": list(widths), **options}}


UNEQUAL = {"policy_kwargs": {"net_arch": {"pi": [7], "vf": [5, 4]}, "activation_fn": torch.nn.ELU}}
MODELS = {
    "ppo": ("PPO", "vector", "discrete", None, {}),
    "ppo normalised": ("PPO", "vector", "box", {"clip_obs": 1.0}, UNEQUAL),
    "ppo sde": ("PPO", "vector", "box", {}, {"use_sde": True, **sizes(6, squash_output=True)}),
    "ppo cnn": ("PPO", "image", "choices", None, {}),
    "ppo dict": ("PPO", "dict", "switches", {"norm_obs_keys": ["z"]}, {}),
    "a2c bytes": ("A2C", "bytes", "box", None, {}),
    "a2c flat image": ("A2C", "small image", "choices", None, {}),
    "dqn": ("DQN", "vector", "discrete", {}, {"train_freq": 2}),
    "dqn cnn": ("DQN", "image", "discrete", None, {}),
    "sac": ("SAC", "vector", "box", {}, sizes(9, 8)),
    "sac dict": ("SAC", "dict", "box", None, {"ent_coef": 0.3, **sizes(9)}),
    "td3 cnn": ("TD3", "image", "box", None, sizes(9)),
    "ddpg": ("DDPG", "bytes", "box", None, sizes(9)),
}


@pytest.mark.parametrize("case", MODELS)
def test_it_acts_and_values_as_the_model_does(twinrl, case):
    name, observations, actions, normalize, settings = MODELS[case]
    model, command = saved(name, observations, actions, normalize, **settings)
    assert twinrl(command)[::2] == (0, "")
    agent, normalizer = library.load("run"), model.get_vec_normalize_env()
    scale = (normalizer.ret_rms.var + 1e-8) ** 0.5 if normalizer else 1
    for _ in range(12):
        obs = OBSERVATIONS[observations].sample()
        seen = normalizer.normalize_obs(obs) if normalizer else obs
        assert_allclose(agent.act(obs), model.predict(seen, deterministic=True)[0], atol=1e-4)
        with torch.no_grad():
            x = model.policy.obs_to_tensor(seen)[0]
            if name == "DQN":
                value = model.q_net(x).max()
            elif name in ("PPO", "A2C"):
                value = model.policy.predict_values(x)
            else:
                value = min(model.critic(x, model.actor._predict(x, deterministic=True)))
        assert_allclose(agent.state_values(obs), value.item() * scale, rtol=1e-3, atol=1e-4 * scale)


def test_it_is_an_ordinary_run_with_the_models_settings(twinrl, backend_name):
    noise = NormalActionNoise(np.zeros(2), np.full(2, 0.3))
    more = {"train_freq": 3, "gradient_steps": -1, "action_noise": noise, "gamma": 0.9, **sizes(8)}
    _, command = saved("TD3", "vector", "box", learning_rate=lambda left: left * 1e-3, **more)
    assert "the schedule of learning_rate" in twinrl(f"{command} --backend {backend_name}").out
    config = library.load("run").config
    assert (config.update_interval, config.gradient_steps, config.update_start) == (3, 3, 8)
    assert (config.noise_sigma, config.gamma, config.policy_delay, config.n_step) == (
        0.3,
        0.9,
        2,
        1,
    )
    assert twinrl("eval run --episodes 1").status == 0
    assert twinrl("export run --actions --output policy.onnx").status == 0
    assert twinrl("resume run --final-step 30").status == 0
    assert library.load("run").weights.loaded_step == 30


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


@pytest.mark.parametrize(
    ("settings", "change", "said"),
    [
        ({"normalize": {}}, (" --vec-normalize statistics.pkl", ""), "trained under VecNormalize"),
        (
            {"name": "SAC", "actions": "box", "normalize": {}, **sizes(4)},
            (" --vec-normalize statistics.pkl", ""),
            "trained under VecNormalize",
        ),
        ({}, ("--logdir", "--vec-normalize model.zip --logdir"), "trained without VecNormalize"),
        (sizes(4, features_extractor_class=Doubling), ("", ""), "Doubling is code"),
        (sizes(4, activation_fn=torch.nn.GELU), ("", ""), "activation.GELU"),
        ({}, ('"vector"', '"bytes"'), "its observation space is Box([3])"),
        ({"actions": "box"}, ('"box"', '"choices"'), "its action space is Box([2])"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(twinrl, settings, change, said):
    _, command = saved(**{"name": "PPO"} | settings)
    assert said in refusal(twinrl, command.replace(*change))
    assert not Path("run").exists()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_nothing_in_the_files_is_run(twinrl):
    _, command = saved("PPO", normalize={})
    statistics = Path("statistics.pkl").read_bytes()
    Path("statistics.pkl").write_bytes(pickle.dumps(Trap()))
    assert "mkdir" in refusal(twinrl, command)
    Path("statistics.pkl").write_bytes(statistics)
    torch.save({"weight": Trap()}, weights := io.BytesIO())
    with zipfile.ZipFile("model.zip", "a") as archive:
        archive.writestr("policy.pth", weights.getvalue())
    assert "more than tensors" in refusal(twinrl, command)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda: PPO("CartPole-v1", learning_rate=1e-3), "has lr"),
        (lambda: PPO("CartPole-v1", ent_coef=0.1), "entropy_weight"),
        (lambda: PPO("MlpPolicy", "CartPole-v1", verbose=1), r"PPO\(env\)"),
        (lambda: PPO("CartPole-v1").learn(10), r"agent.train\(n\)"),
        (lambda: PPO("CartPole-v1").predict([0] * 4), r"agent.act\(obs\)"),
        (lambda: PPO.load("run", env=None), r"twinrl.load\(path\)"),
        (lambda: PPO.load("model"), "twinrl import model.zip"),
        (lambda: library.load("model.zip"), "twinrl import model.zip"),
        (lambda: PPO("CartPole-v1").load("model.zip"), "twinrl import model.zip"),
    ],
)
def test_a_habit_gets_our_spelling_in_one_line(habit, ours):
    zipfile.ZipFile("model.zip", "w").close()
    with pytest.raises(UsageError, match=ours) as caught:
        habit()
    assert "\n" not in str(caught.value)


def test_a_habit_is_answered_on_the_command_line_too(twinrl):
    assert "clip_ratio" in refusal(twinrl, "ppo --clip-range 0.1")
