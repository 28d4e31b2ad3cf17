"""Stable-Baselines3's spellings, and twinrl's. Errors and the manual both quote these tables."""

import functools
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from twinrl.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

KEYWORDS = {
    "learning_rate": "`lr`; most presets decay it, unless `final_lr_scale=1`",
    "n_steps": "`rollout_steps`, which is `n_steps` × `n_envs`; or with replay, `n_step`",
    "n_envs": "`num_envs`",
    "n_epochs": "`epochs`",
    "clip_range": "`clip_ratio`",
    "ent_coef": "`entropy_weight`; or for SAC `temperature`, which `learn_temperature=False` fixes",
    "vf_coef": "`value_weight`",
    "normalize_advantage": "`normalize_advantages`",
    "max_grad_norm": '`clip_norm`, with `clip_mode="global"`',
    "learning_starts": "`update_start`",
    "train_freq": "`update_interval`, which is `train_freq` × `n_envs`",
    "exploration_fraction": "`schedule_duration`, in steps",
    "exploration_initial_eps": "`epsilon`",
    "exploration_final_eps": "`final_epsilon`",
    "action_noise": "`noise` and `noise_sigma`",
    "use_sde": "`noise_correlation`, which serves the same end",
    "policy_kwargs": "`hidden`, `critic_hidden`, `activation` and `network`",
    "net_arch": "`hidden` and `critic_hidden`",
    "activation_fn": "`activation`",
    "features_extractor_class": "`network=twinrl.from_torch(module)`",
    "policy": "nothing, since the network follows from the observation space",
    "total_timesteps": "`final_step`",
    "tensorboard_log": "`agent.train(logdir=...)`",
    "verbose": "`agent.train(quiet=...)`",
}
CALLS = {
    'PPO("MlpPolicy", env)': "`PPO(env)`, since the network follows from the observation space",
    "model.learn(n)": "`agent.train(n)`, or for n more steps `agent.train(agent.step + n)`",
    "model.predict(obs)": "`agent.act(obs)`, which samples only with `sample=True`",
    "PPO.load(path)": "`twinrl.load(path)`",
}


def answer(habit: str) -> str:
    ours = (KEYWORDS | CALLS)[habit].replace("`", "")
    return f"{habit} is Stable-Baselines3's spelling; twinrl has {ours}"


def refuse_model_zip(path: Path) -> None:
    """Stable-Baselines3 adds the suffix itself."""
    if (path.suffix == ".zip" and zipfile.is_zipfile(path)) or (
        not path.exists() and Path(f"{path}.zip").is_file()
    ):
        file = path if path.suffix == ".zip" else f"{path}.zip"
        raise UsageError(
            f"a model of Stable-Baselines3 must first be turned into a run: twinrl import {file} "
            "--env ID --logdir RUN"
        )


class _NoSuchMethod(UsageError, AttributeError):
    pass


class Lacking:
    """A method that a class does not have, but that users will try."""

    def __init__(self, habit: str) -> None:
        self._habit = habit

    def __get__(self, *_: object) -> NoReturn:
        raise _NoSuchMethod(answer(self._habit))


def not_on_the_class(load: F) -> F:
    @functools.wraps(load)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self, str | os.PathLike):
            refuse_model_zip(Path(self))
            raise UsageError(answer("PPO.load(path)"))
        return load(self, *args, **kwargs)

    return cast(F, checked)
