"""A model's hyperparameters under twinrl's names."""

import re
from typing import Any

from twinrl.common.importing.archive import Model, read_object

_SAME = ("gamma", "batch_size", "buffer_size", "gae_lambda", "tau", "policy_delay", "seed")
_RENAMED = {
    **{name: name for name in _SAME},
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "vf_coef": "value_weight",
    "normalize_advantage": "normalize_advantages",
    "max_grad_norm": "clip_norm",
    "learning_starts": "update_start",
    "exploration_final_eps": "final_epsilon",
}
#: What twinrl's presets may add, and Stable-Baselines3 lacks.
_PLAIN = {
    "ppo": {"evaluate_greedy": True, "noise_correlation": 0},
    "a2c": {"evaluate_greedy": True, "noise_correlation": 0},
    "dqn": {"munchausen": False, "bound_values": False, "epsilon_streak": 1, "evaluate_epsilon": 0},
    "sac": {"noise_correlation": 0},
}
_CARRIED_OPTIONS = (
    *(":type:", ":serialized:", "net_arch", "activation_fn", "n_critics", "normalize_images"),
    *("features_extractor_class", "features_extractor_kwargs", "squash_output", "use_sde"),
    *("optimizer_class", "optimizer_kwargs", "log_std_init", "ortho_init"),
)


class Hyperparameters:
    def __init__(self, model: Model) -> None:
        self._model, self._data, name = model, model.data, model.algorithm
        self.settings: dict[str, Any] = {
            "clip_norm": 0,
            "final_lr_scale": 1,
            **_PLAIN.get(name, {}),
        }
        self.settings |= {
            x: self._data[k] for k, x in _RENAMED.items() if self._data.get(k) is not None
        }
        if self.settings["clip_norm"]:
            self.settings["clip_mode"] = "global"
        #: What has no counterpart.
        self.lost = ["the optimiser's state"]
        self.lost += [
            f"policy_kwargs: {x}" for x in self._data["policy_kwargs"] if x not in _CARRIED_OPTIONS
        ]
        self.lost += [x for x in ("use_sde", "clip_range_vf") if self._data.get(x)]
        self._constant("learning_rate", "lr")
        self._optimizer()
        if name in ("ppo", "a2c"):
            self._on_policy()
        else:
            self._off_policy()

    def _constant(self, name: str, setting: str) -> None:
        value = self._data[name]
        if isinstance(value, dict):
            match = re.fullmatch(r"ConstantSchedule\(val=(.*)\)", value.get("value_schedule", ""))
            value = match and float(match[1])
        if value:
            self.settings[setting] = value
        else:
            self.lost.append(f"the schedule of {name}")

    def _optimizer(self) -> None:
        kind = self._model.option("optimizer_class", "Adam").rpartition(".")[2]
        is_on_policy = self._model.algorithm in ("ppo", "a2c")
        usual = {"eps": 1e-5 if is_on_policy else 1e-8}
        text = str(self._model.option("optimizer_kwargs") or usual)
        given = {k: float(x) for k, x in re.findall(r"'(\w+)': ([\d.e-]+)", text)}
        self.settings |= {"optimizer": "adam", "optimizer_eps": given.pop("eps", 1e-8)}
        if kind == "RMSprop":
            self.settings |= {"optimizer": "rmsprop", "rmsprop_decay": given.pop("alpha", 0.99)}
        elif kind == "AdamW":
            self.settings["weight_decay"] = given.pop("weight_decay", 0.01)
        elif kind != "Adam":
            self.lost.append(f"the optimiser {kind}")
        self.lost += [f"the optimiser's {x}" for x in given if given[x]]
        self.lost += ["the optimiser's betas"] if "betas" in text else []

    def _on_policy(self) -> None:
        data = self._data
        self.settings["rollout_steps"] = data["n_steps"] * data["n_envs"]
        self.settings["entropy_weight"] = data["ent_coef"]
        if "clip_range" in data:
            self._constant("clip_range", "clip_ratio")
        if data.get("target_kl"):
            self.settings["target_kl"] = 1.5 * data["target_kl"]

    def _off_policy(self) -> None:
        data, name, settings = self._data, self._model.algorithm, self.settings
        self.lost.append("the replay buffer")
        settings |= {"fine_tune": True, "n_step": data.get("n_steps", 1)}
        if rounds := self._train_frequency():
            settings["update_interval"] = steps = rounds * data["n_envs"]
            settings["gradient_steps"] = (
                data["gradient_steps"] if data["gradient_steps"] > 0 else steps
            )
        else:
            self.lost.append("train_freq")
        if "her" in data["replay_buffer_class"]["__module__"].split("."):
            self.lost.append("HerReplayBuffer, for which there is --hindsight")
        if name == "dqn":
            settings |= {"target_update_interval": data["target_update_interval"], "huber_delta": 1}
        elif name == "sac":
            self._soft()
        else:
            self._deterministic()

    def _train_frequency(self) -> int | None:
        """In steps. The file has it only as a pickle."""
        record = read_object(self._data["train_freq"])
        if record is None:
            return None
        count, unit = record.arguments
        return int(count) if unit.arguments == ("step",) else None

    def _soft(self) -> None:
        data = self._data
        if isinstance(data["ent_coef"], str) and data["ent_coef"].startswith("auto"):
            if isinstance(data["target_entropy"], float):
                self.settings["target_entropy"] = data["target_entropy"]
        else:
            self.settings["learn_temperature"] = False
        self.lost += ["target_update_interval"] if data["target_update_interval"] != 1 else []
        self.lost += ["action_noise"] if data["action_noise"] else []

    def _deterministic(self) -> None:
        data, noise = self._data, self._data["action_noise"] or {}
        if self._model.algorithm == "td3":
            self.settings["target_noise"] = data["target_policy_noise"]
            self.settings["target_noise_clip"] = data["target_noise_clip"]
        sigmas = set(str(noise.get("_sigma", 0)).strip("[]").split())
        if len(sigmas) == 1 and "Normal" in noise.get(":type:", "Normal"):
            self.settings |= {"noise": "gaussian", "noise_sigma": float(sigmas.pop())}
        else:
            self.lost.append("action_noise")
