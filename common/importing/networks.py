"""A model's layers under twinrl's names. Weights make up for any other scaling."""

import math
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends.tensor import Array
from twinrl.common.core.observation_parts import Part
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.importing.archive import Model, Normalization
from twinrl.common.importing.spaces import in_its_order, is_image, parts_in, require_same
from twinrl.common.nets.normalizer import EPS, LIMIT
from twinrl.errors import UsageError

_ACTIVATIONS = {f"torch.nn.modules.activation.{x}": x.lower() for x in ("ReLU", "Tanh", "ELU")}
_NATURE = (32, 8, 4, 64, 4, 2, 64, 3, 1)

#: A dense layer's (inputs, outputs) weight, and its bias.
_Layer = tuple[Array, Array]


class Conversion:
    """Its `settings` build networks that its `weights` fit."""

    def __init__(
        self, model: Model, normalization: Normalization, env_spec: EnvironmentSpec
    ) -> None:
        require_same("observation", env_spec.spaces.observation, model.data["observation_space"])
        require_same("action", env_spec.spaces.action, model.data["action_space"])
        self._model, self._arrays, self._normalization = model, model.arrays, normalization
        self._observations, self._actions = env_spec.observations, env_spec.spaces.action
        self._convolves = any(".cnn." in name for name in model.arrays)
        self._is_on_policy = model.algorithm in ("ppo", "a2c")
        self.weights: dict[str, Array] = {}
        self.settings: dict[str, Any] = {"normalize_obs": bool(normalization.observations)}
        usual = "torch.nn.modules.activation." + ("Tanh" if self._is_on_policy else "ReLU")
        if (activation := model.option("activation_fn", usual)) not in _ACTIVATIONS:
            raise UsageError(f"its activation is {activation}, and twinrl has ReLU, Tanh and ELU")
        self.settings["activation"] = _ACTIVATIONS[activation]
        if self._observations.has_images:
            self.settings["image_features"] = 0
        if normalization.observations:
            self._add_normalizer()
        if self._is_on_policy:
            self._add_actor_and_critic()
        elif model.algorithm == "dqn":
            *hidden, output = self._layers("q_net.q_net")
            self.settings["hidden"] = _widths(hidden)
            self._add("q_func", "q_net.features_extractor", hidden, self._in_true_units(output))
        else:
            self._add_actor_and_critics()

    def _add_actor_and_critic(self) -> None:
        of_actor, of_critic = (self._layers(f"mlp_extractor.{x}_net") for x in ("policy", "value"))
        self.settings |= {"hidden": _widths(of_actor)}
        self.settings["normalize_rewards"] = bool(self._normalization.reward_scale)
        extractors = [f"{x}_features_extractor" for x in ("pi", "vf")]
        if not any(name.startswith(extractors[0]) for name in self._arrays):
            extractors = ["features_extractor"] * 2
        shares = self._model.option("share_features_extractor", True)
        output, value = self._policy_output(), self._layer("value_net")
        if self._convolves and shares and not of_actor and not of_critic:
            self._add_extractor("torso", extractors[0])
            self._put("actor/output", self._as_first(output))
            self._put("critic/output", self._as_first(value))
            return
        if self._observations.has_images or _widths(of_critic) != _widths(of_actor):
            self.settings["critic_hidden"] = _widths(of_critic)
        self._add("actor", extractors[0], of_actor, output)
        self._add("critic", extractors[1], of_critic, value)

    def _policy_output(self) -> _Layer:
        weight, bias = self._layer("action_net")
        if isinstance(self._actions, spaces.MultiBinary):
            # Its logit is that of a 1, beside a 0 for the other option.
            pairs = [
                np.stack([0 * x, x], axis=-1).reshape(*x.shape[:-1], -1) for x in (weight, bias)
            ]
            return pairs[0], pairs[1]
        if not isinstance(self._actions, spaces.Box):
            return weight, bias
        low, high = self._actions.low.ravel(), self._actions.high.ravel()
        centre, half = (high + low) / 2, (high - low) / 2
        if not self._model.data["use_sde"]:
            self.weights["spread/log_std"] = (self._arrays["log_std"] - np.log(half))[None]
        if self._model.option("squash_output"):
            self.settings["squash_mean"] = True
            return weight, bias
        return weight / half, (bias - centre) / half

    def _add_actor_and_critics(self) -> None:
        if self._model.algorithm == "sac":
            hidden, output = self._layers("actor.latent_pi"), self._soft_output()
        else:
            *hidden, output = self._layers("actor.mu")
        self.settings["hidden"] = _widths(hidden)
        self._add("actor", "actor.features_extractor", hidden, output)
        count = len({x.split(".")[1] for x in self._arrays if x.startswith("critic.qf")})
        if count > 2:
            raise UsageError(
                f"it has {count} critics, and twinrl's {self._model.algorithm} has two"
            )
        for number in range(1 if self._model.algorithm == "ddpg" else 2):
            *hidden, output = self._layers(f"critic.qf{number % count}")
            self.settings["critic_hidden"] = _widths(hidden)
            name, output = f"critic{number + 1}", self._in_true_units(output)
            self._add(name, "critic.features_extractor", hidden, output, "joint_")

    def _soft_output(self) -> _Layer:
        if self._model.data["use_sde"]:
            raise UsageError(
                "it uses gSDE, under which SAC clips its mean in a way that twinrl does not"
            )
        arrays = self._arrays
        log = (
            arrays["log_ent_coef"]
            if "log_ent_coef" in arrays
            else np.log(arrays["ent_coef_tensor"])
        )
        self.weights["temperature/log"] = log.reshape(1) + math.log(
            self._normalization.reward_scale or 1
        )
        self.settings["temperature"] = math.exp(self.weights["temperature/log"].item())
        mean, log_std = self._layer("actor.mu"), self._layer("actor.log_std")
        return np.hstack([mean[0], log_std[0]]), np.hstack([mean[1], log_std[1]])

    def _in_true_units(self, layer: _Layer) -> _Layer:
        """Agents with replay learn from rewards as they are."""
        scale = self._normalization.reward_scale or 1
        return layer[0] * scale, layer[1] * scale

    def _layer(self, name: str) -> _Layer:
        return self._arrays[f"{name}.weight"].T, self._arrays[f"{name}.bias"]

    def _layers(self, name: str) -> list[_Layer]:
        found = (re.fullmatch(rf"{re.escape(name)}\.(\d+)\.weight", x) for x in self._arrays)
        return [self._layer(f"{name}.{n}") for n in sorted(int(x[1]) for x in found if x)]

    def _put(self, name: str, layer: _Layer) -> None:
        self.weights[f"{name}/weight"], self.weights[f"{name}/bias"] = layer

    def _add(
        self, network: str, extractor: str, hidden: list[_Layer], output: _Layer, prefix: str = ""
    ) -> None:
        self._add_extractor(network, extractor)
        first, *later = *hidden, output
        names = [*(f"{prefix}fc{n + 1}" for n in range(len(hidden))), "output"]
        for name, layer in zip(names, [self._as_first(first), *later], strict=True):
            self._put(f"{network}/{name}", layer)

    def _add_extractor(self, network: str, extractor: str) -> None:
        for number, part in enumerate(self._observations.parts, 1):
            source = ".".join([extractor, *(f"extractors.{key}" for key in part.path)])
            if not (self._convolves and part.image):
                continue
            if f"{source}.cnn.0.weight" not in self._arrays or self._moments(part):
                raise UsageError(
                    f"{part.name} is an image to twinrl, but the model flattens or normalises it"
                )
            if (part.image.channels, part.image.height, part.image.width) != in_its_order(
                part.space
            ).shape:
                raise UsageError(f"twinrl and the model disagree on the channels of {part.name}")
            own = f"{network}/part{number}_"
            for n in range(3):
                weight, bias = (
                    self._arrays[f"{source}.cnn.{2 * n}.{x}"] for x in ("weight", "bias")
                )
                self._put(f"{own}conv{n + 1}", (weight * (1 if n else self._scale(part)), bias))
            self._put(f"{own}fc", self._layer(f"{source}.linear.0"))
            width = len(self._arrays[f"{source}.linear.0.bias"])
            self.settings |= {"image_features": width, "convs": _NATURE, "pad_convs": False}

    def _as_first(self, layer: _Layer) -> _Layer:
        """With a row for each of twinrl's features. A critic's rows for the action come last."""
        weight, parts, rows = layer[0], self._observations.parts, {}
        record = self._model.data["observation_space"]
        order = [(key,) for key in parts_in(record)] if "spaces" in record else [()]
        for part in sorted(parts, key=lambda part: order.index(part.path)):
            is_encoded = self._convolves and part.image
            size = self.settings["image_features"] if is_encoded else part.size
            own, weight = weight[:size], weight[size:]
            rows[part] = own if is_encoded else own[self._order(part)] * self._scale(part)
        return np.vstack([*(rows[part] for part in parts), weight]), layer[1]

    def _order(self, part: Part) -> Array:
        """For each of twinrl's columns of a part, which of the model's it is."""
        ours = np.arange(part.size)
        if not isinstance(part.space, spaces.Box):
            return ours
        if self._observations.is_image and part.image:
            ours = part.image.channels_first(ours[None]).ravel()
        order: Array = np.argsort(in_its_order(part.space).ravel())[ours]
        return order

    def _moments(self, part: Part) -> Any:
        return self._normalization.observations.get(str(part.path[0]) if part.path else None)

    def _scale(self, part: Part) -> float:
        """What the model's layers are given, over what twinrl's are."""
        if self._moments(part):
            return self._normalization.clip / LIMIT
        divides = is_image(part.space) and self._model.option("normalize_images", True)
        return part.top / (255 if divides else 1)

    def _add_normalizer(self) -> None:
        means, variances = [], []
        if not self._normalization.clip < 100 * LIMIT:
            raise UsageError(
                f"its clip_obs is {self._normalization.clip:g}, and twinrl always clips"
            )
        for part in self._observations.parts:
            mean, variance = np.zeros(part.size), np.ones(part.size)
            if moments := self._moments(part):
                if moments.mean.shape != part.shape or is_image(part.space):
                    raise UsageError(f"the statistics of VecNormalize do not fit {part.name}")
                order = self._order(part)
                mean = moments.mean.ravel()[order] / part.top
                # twinrl clips at LIMIT, so its units are those in which the model's limit is there.
                variance = moments.variance.ravel()[order] * (self._scale(part) / part.top) ** 2
            elif _reach(part) > LIMIT:
                raise UsageError(f"VecNormalize leaves {part.name} out, and twinrl would clip it")
            means.append(mean)
            variances.append(np.maximum(variance - EPS, 0))
        shape = 1, *self._observations.spec.resolve()
        self.weights["normalizer/count"] = np.zeros(1)
        self.weights["normalizer/mean"] = np.concatenate(means).reshape(shape)
        self.weights["normalizer/variance"] = np.concatenate(variances).reshape(shape)


def _reach(part: Part) -> float:
    if not isinstance(part.space, spaces.Box):
        return 1
    return float(max(-float(part.space.low.min()), part.space.high.max())) / part.top


def _widths(layers: list[_Layer]) -> tuple[int, ...]:
    return tuple(len(bias) for _, bias in layers)
