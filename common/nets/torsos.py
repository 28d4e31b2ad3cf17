"""A network's hidden layers: the standard ones, or a user's own."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from twinrl.backends import Layers, Tensor, ops
from twinrl.backends.imported.network import ImportedNetwork
from twinrl.backends.layers import Initializer, glorot_uniform, uniform
from twinrl.common.core.config import Config
from twinrl.common.core.leaves import put_together
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import setting
from twinrl.common.nets.attention import attention
from twinrl.common.nets.impala import impala, impala_convolutions
from twinrl.errors import UsageError

#: A user's own network: float observations in, (batch, features) out.
Body: TypeAlias = Callable[[Layers, Tensor], Tensor]

# Channels, kernel and stride of each convolution.
_NATURE = (32, 8, 4, 64, 4, 2, 64, 3, 1)
_SMALL = (16, 3, 1)
#: The shortest image side that the Nature network's kernels fit in.
_NATURE_MIN_SIDE = 36
#: The widths of the encoders of the parts of a Dict or a Tuple.
_IMAGE_FEATURES, _VECTOR_FEATURES = 256, 64
_ACTIVATIONS = {"relu": ops.relu, "tanh": ops.tanh, "elu": ops.elu}


def _images(config: "NetworkConfig", env_spec: Any) -> str | None:
    has_them = env_spec.observations.has_images
    return None if has_them else f"on {env_spec.id}, whose observations are not read as images"


def _standard_convolutions(config: "NetworkConfig", _: Any) -> str | None:
    return config.own_network and f"with {config.own_network}"


def _no_boards(config: "NetworkConfig", _: Any) -> str | None:
    return "with --board-convs" if config.board_convs else None


def _standard_layers(config: "NetworkConfig", env_spec: Any) -> str | None:
    return None if config.keeps_dense_layers else _standard_convolutions(config, env_spec)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The settings of the hidden layers."""

    #: Whether some dense layers follow --network, and so still heed their settings.
    keeps_dense_layers: ClassVar[bool] = False

    hidden: tuple[int, ...] = setting(
        (512,),
        "widths of the dense hidden layers",
        at_least=1,
        on_load="match",
        needs=_standard_layers,
    )
    activation: str = setting(
        "relu",
        "activation function of the hidden layers",
        choices=tuple(_ACTIVATIONS),
        on_load="match",
        needs=_standard_layers,
    )
    convs: tuple[int, ...] | None = setting(
        None,
        "for images, each convolution's channels, kernel and stride",
        at_least=1,
        on_load="match",
        needs=[_standard_convolutions, _images],
    )
    pad_convs: bool = setting(
        True,
        "pad --convs where their strides would leave out an edge",
        on_load="match",
        needs=["convs", _no_boards],
    )
    board_convs: bool = setting(
        False,
        "read images as boards: convolutions keep their size, and other parts shift the first",
        on_load="match",
        needs=[_standard_convolutions, _images],
    )
    image_features: int | None = setting(
        None,
        "as in Stable-Baselines3, end each image in a ReLU layer this wide, and encode no other "
        "part; 0 flattens images",
        at_least=0,
        on_load="match",
        needs=[_standard_convolutions, _images, _no_boards],
    )
    layer_norm: bool = setting(
        False,
        "normalise each hidden layer before its activation",
        on_load="match",
        needs=_standard_layers,
    )
    network: str | None = setting(
        None,
        "network in place of the hidden layers: module:function, impala or attention",
        on_load="match",
    )

    @property
    def own_network(self) -> str | None:
        """The flag, if any, that puts another network in the place of the hidden layers."""
        return self.network and f"--network {self.network}"

    def check(self) -> None:
        super().check()
        if self.convs and len(self.convs) % 3:
            raise UsageError("--convs takes three numbers a layer, as in --convs 16 8 4 32 4 2")
        convs = self.convs or ()
        for kernel, stride in zip(convs[1::3], convs[2::3], strict=True):
            if self.pad_convs and stride > kernel:
                raise UsageError(
                    f"--convs: a stride of {stride} skips pixels between kernels of {kernel}; "
                    "lower it, or add --no-pad-convs"
                )


@dataclass(frozen=True)
class HiddenLayers:
    """Builds a network's hidden layers as the config says, or hands over to the user's `body`."""

    layers: Layers
    config: NetworkConfig
    observations: Observations
    body: Body | None = None
    init: Initializer = glorot_uniform
    #: Whether dense weights and biases start uniform in ±1/√inputs, in place of `init` and zero.
    fan_in_init: bool = False

    def features(self, obs: Tensor, hidden: Sequence[int], prefix: str = "") -> Tensor:
        """Convolutions for any images in `obs`, then dense layers of the `hidden` widths."""
        if self.body is None and self.config.board_convs and self.observations.has_image_parts:
            return self.dense(self._encode_boards(obs, prefix), hidden, prefix)
        if self.body is None and self.config.image_features is not None:
            return self.dense(self._encode_images_alone(obs, prefix), hidden, prefix)
        if self.body is None:
            return self.dense(self._encode(obs, prefix, self._convolve), hidden, prefix)
        if self.body is impala and self.observations.has_image_parts:
            convolve = functools.partial(impala_convolutions, self.layers)
            return self._encode(obs, prefix, convolve)
        if self.body is attention:
            return attention(self.layers, obs, self.observations)
        if isinstance(self.body, ImportedNetwork):
            return self.body(self.layers, as_in_torch(self.observations, obs))
        features = self.body(self.layers, obs)
        if not isinstance(features, Tensor) or features.shape[:-1] != obs.shape[:1]:
            raise UsageError(
                f"{self.config.network} must return (batch, features), not {features!r}"
            )
        return features

    def _encode(
        self, obs: Tensor, prefix: str, convolve: Callable[[Tensor, str], Tensor]
    ) -> Tensor:
        """Beside an image, each part gets an encoder, or its few numbers would be drowned out."""
        if not self.observations.has_image_parts:
            return convolve(obs, prefix) if obs.ndim == 4 else obs
        encoded = []
        for number, part in enumerate(self.observations.parts, 1):
            x, own = obs[:, self.observations.columns_of(part)], f"{prefix}part{number}_"
            if part.image:
                x = convolve(part.image.channels_first(x), own)
            encoded.append(
                self.dense(x, [_IMAGE_FEATURES if part.image else _VECTOR_FEATURES], own)
            )
        return ops.concatenate(encoded, axis=1)

    def _encode_images_alone(self, obs: Tensor, prefix: str) -> Tensor:
        encoded, flat = [], obs.reshape(obs.shape[0], -1)
        for number, part in enumerate(self.observations.parts, 1):
            x, own = flat[:, self.observations.columns_of(part)], f"{prefix}part{number}_"
            if part.image and (width := self.config.image_features):
                x = self._convolve(obs if obs.ndim == 4 else part.image.channels_first(x), own)
                x = ops.relu(self.linear(f"{own}fc", x, width))
            encoded.append(x)
        return ops.concatenate(encoded, axis=1)

    def _encode_boards(self, obs: Tensor, prefix: str) -> Tensor:
        """What is not a board, such as whose turn it is, is known at every cell."""
        parts = [
            (x.image, obs[:, self.observations.columns_of(x)]) for x in self.observations.parts
        ]
        others = [columns for image, columns in parts if not image]
        context = ops.concatenate(others, axis=1) if others else None
        boards = [image.channels_first(columns) for image, columns in parts if image]
        encoded = [
            self._convolve(board, f"{prefix}board{number}_", context)
            for number, board in enumerate(boards, 1)
        ]
        return ops.concatenate(encoded, axis=1)

    def dense(
        self, x: Tensor, hidden: Sequence[int], prefix: str = "", dropout: float = 0.0
    ) -> Tensor:
        for number, width in enumerate(hidden, 1):
            name = f"{prefix}fc{number}"
            x = self.activate(name, self.layers.dropout(self.linear(name, x, width), dropout))
        return x

    def linear(self, name: str, x: Tensor, units: int) -> Tensor:
        if not self.fan_in_init:
            return self.layers.dense(name, x, units, self.init)
        init = uniform(x.shape[-1] ** -0.5)
        return self.layers.dense(name, x, units, init, bias_init=init)

    def activate(self, name: str, x: Tensor) -> Tensor:
        if self.config.layer_norm:
            x = self.layers.layer_norm(f"{name}_norm", x)
        return ops.relu(x) if x.ndim == 4 else _ACTIVATIONS[self.config.activation](x)

    def _convolve(self, x: Tensor, prefix: str, context: Tensor | None = None) -> Tensor:
        convs = self.config.convs
        if convs is None:
            convs = _standard_convs(x.shape[2:])
        for start in range(0, len(convs), 3):
            channels, kernel, stride = convs[start : start + 3]
            if kernel > min(x.shape[2:]) and not self.config.board_convs:
                raise UsageError(f"--convs: a kernel of {kernel} does not fit in {x.shape[2:]}")
            name = f"{prefix}conv{start // 3 + 1}"
            padding = self._padding(x.shape[2:], kernel, stride)
            x = self.layers.conv(name, x, channels, kernel, stride, padding, self.init)
            if context is not None and not start:
                x += self.linear(f"{prefix}context", context, channels)[:, :, None, None]
            x = self.activate(name, x)
        return x.reshape(x.shape[0], -1)

    def _padding(self, sides: Sequence[int], kernel: int, stride: int) -> int | tuple[int, int]:
        if self.config.board_convs:
            return kernel // 2
        if self.config.convs is None:
            return _padding(sides, kernel, stride) if self.config.space_encoding > 1 else 0
        if not self.config.pad_convs:
            return 0
        return _padding(sides[:1], kernel, stride), _padding(sides[1:], kernel, stride)


def as_in_torch(observations: Observations, obs: Tensor) -> Any:
    """Nested and shaped as the space is, but with channels first and choices one-hot."""
    parts = []
    for part in observations.parts:
        x = obs if obs.ndim == 4 else obs[:, observations.columns_of(part)]
        if part.image and obs.ndim != 4:
            x = part.image.channels_first(x)
        elif not part.image and part.counts is None and observations.frames == 1:
            x = x.reshape(x.shape[0], *(part.shape or (1,)))
        parts.append(x)
    return put_together(observations.space, iter(parts))


def _standard_convs(sides: Sequence[int]) -> tuple[int, ...]:
    return _NATURE if min(sides) >= _NATURE_MIN_SIDE else _SMALL


def _padding(sides: Sequence[int], kernel: int, stride: int) -> int:
    """The least with which no pixel is left out. Where the strides fit, as at 84x84, it is 0."""
    return next(
        padding
        for padding in range(stride)
        if all((side + 2 * padding - kernel) % stride <= padding for side in sides)
    )


def needs_padding(sides: Sequence[int]) -> bool:
    """Whether the standard convolutions would leave out an edge of such an image."""
    convs = _standard_convs(sides)
    for kernel, stride in zip(convs[1::3], convs[2::3], strict=True):
        if _padding(sides, kernel, stride):
            return True
        sides = [(side - kernel) // stride + 1 for side in sides]
    return False
