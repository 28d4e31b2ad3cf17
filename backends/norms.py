"""Normalisation of channels, which are the entries of axis 1."""

from twinrl.backends import ops
from twinrl.backends.tensor import Tensor, fail, require


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    eps: float,
    statistics: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Normalise by the given mean and variance of each channel, or else by the batch's own.

    Also return those statistics; the batch's variance in its unbiased form.
    """
    if x.ndim < 2 or x.shape[1:2] != scale.shape:
        fail(f"a batch norm of {scale.size} channels cannot take the shape {x.shape}")
    if statistics:
        mean, variance = statistics
        centred = scale_channels(x, None, -mean)
    else:
        count = x.size // x.shape[1]
        if count < 2:
            fail(f"batch norm needs two or more values for each channel to train, not {x.shape}")
        mean = _channel_means(x)
        # Centring first keeps the variance accurate when the mean is large.
        centred = scale_channels(x, None, -mean)
        variance = _channel_means(ops.square(centred))
        statistics = mean, variance * (count / (count - 1))
    return scale_channels(centred, scale / ops.sqrt(variance + eps), bias), statistics


def scale_channels(x: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
    """x * scale + shift, with an entry of each vector for each channel.

    It is a primitive because nnabla's own broadcasting is several times slower than a convolution.
    """
    vectors = [shift] if scale is None else [shift, scale]
    require("float32", "a norm", x, *vectors)
    if x.ndim < 2 or any(vector.shape != x.shape[1:2] for vector in vectors):
        fail(f"a norm of {shift.size} channels cannot take the shape {x.shape}")
    spread = [vector.reshape(1, -1, *[1] * (x.ndim - 2)) for vector in vectors]
    return Tensor("scale_channels", [x, *spread], x.shape, "float32")


def _channel_means(x: Tensor) -> Tensor:
    # Two short sums drift less in float32 than a long one.
    return (x.reshape(*x.shape[:2], -1).mean(2) if x.ndim > 2 else x).mean(0)


def batch_renorm(
    x: Tensor, scale: Tensor, bias: Tensor, eps: float, running: tuple[Tensor, Tensor], on: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Batch norm of (batch, channels), with the unbiased variance. Also return the statistics.

    While `on`, constants correct the result towards what the `running` statistics would give.
    """
    count = x.shape[0]
    if x.ndim != 2 or count < 2:
        fail(f"batch renorm needs (batch, channels) with two or more rows to train, not {x.shape}")
    mean = x.mean(0)
    centred = scale_channels(x, None, -mean)
    variance = ops.square(centred).mean(0) * (count / (count - 1))
    spread, running_spread = ops.sqrt(variance + eps), ops.sqrt(running[1] + eps)
    stretch = ops.clip(ops.stop_gradient(spread / running_spread), 1 / 3, 3)
    shift = ops.clip(ops.stop_gradient((mean - running[0]) / running_spread), -5, 5)
    stretch, shift = ops.where(on, stretch, 1), ops.where(on, shift, 0)
    y = scale_channels(centred, scale * stretch / spread, bias + scale * shift)
    return y, (mean, variance)
