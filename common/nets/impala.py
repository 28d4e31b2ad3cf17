"""The residual network of IMPALA (Espeholt et al., 2018), without its LSTM."""

from twinrl.backends import Layers, Tensor, ops
from twinrl.errors import UsageError

_CHANNELS = (16, 32, 32)
_FEATURES = 256


def impala(layers: Layers, obs: Tensor) -> Tensor:
    return ops.relu(layers.dense("fc1", impala_convolutions(layers, obs, ""), _FEATURES))


def impala_convolutions(layers: Layers, x: Tensor, prefix: str) -> Tensor:
    """From (batch, channels, height, width) to (batch, features). Each stage halves the sides."""
    if not isinstance(x, Tensor) or x.ndim != 4:
        given = f"of shape {x.shape[1:]}" if isinstance(x, Tensor) else "of several parts"
        raise UsageError(f"the impala network takes images, not observations {given}")
    for number, channels in enumerate(_CHANNELS, 1):
        stage = f"{prefix}stage{number}"
        x = layers.conv(f"{stage}/conv", x, channels, 3, padding=1)
        x = ops.max_pool(x, 3, stride=2, padding=1)
        x = _residual_block(layers, f"{stage}/block1", x)
        x = _residual_block(layers, f"{stage}/block2", x)
    return ops.relu(x).reshape(x.shape[0], -1)


def _residual_block(layers: Layers, name: str, x: Tensor) -> Tensor:
    y = layers.conv(f"{name}/conv1", ops.relu(x), x.shape[1], 3, padding=1)
    return x + layers.conv(f"{name}/conv2", ops.relu(y), x.shape[1], 3, padding=1)
