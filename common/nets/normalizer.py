"""Running means and variances, which bring observations and rewards to a standard scale."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from twinrl.backends import Layers, Network, Tensor, ops
from twinrl.backends.layers import filled
from twinrl.backends.state import State
from twinrl.backends.tensor import Array
from twinrl.common.core.clock import Clock
from twinrl.common.core.steps import Steps

#: Normalised values are clipped to this size.
LIMIT = 10.0
#: Added to a variance before it divides.
EPS = 1e-8
#: An observation that is this many spreads from the others is an outlier, as 9999 for "no reading".
_WILD = 100
# Moments are taken over this many numbers at a time, so that temporaries stay in cache.
_PIECE = 2**18


def standardised(
    layers: Layers, x: Tensor, share: Callable[..., tuple[Tensor, Tensor]] | None = None
) -> Tensor:
    """A network that is never trained. So its moments are saved and exported with the weights.

    `share` takes the mean and the variance of each entry, and gives those to use.
    """
    layers.parameter("count", (1,), filled(0))
    mean = layers.parameter("mean", (1, *x.shape[1:]), filled(0))
    variance = layers.parameter("variance", (1, *x.shape[1:]), filled(1))
    if share:
        mean, variance = share(mean, variance)
    return ops.clip(ops.stop_gradient((x - mean) * (1 / ops.sqrt(variance + EPS))), -LIMIT, LIMIT)


class Normalizer:
    """A preparer that changes no column: it fits the moments of `standardised` to the batches."""

    def __init__(self, network: Network, scale: float, clock: Clock, interval: int) -> None:
        """It takes in the batches of the first `interval` updates, and then one in as many."""
        self._network, self._scale, self._clock, self._interval = network, scale, clock, interval

    def __call__(self, batch: Mapping[str, Array]) -> Mapping[str, Array]:
        updates = self._clock.updates
        if updates < self._interval or updates % self._interval == 0:
            moments: State = self._network.state()
            moments["count"] = float(moments["count"][0])
            _write(self._network, merge_observations(moments, batch["obs"], self._scale))
        return {}


def fitting(network: Network, scale: float, pieces: Iterable[Steps]) -> Iterator[Steps]:
    """Pass a dataset's steps on, and then give the network their moments."""
    moments: State = {**network.state(), "count": 0}
    for steps in pieces:
        moments = merge_observations(moments, steps.obs, scale)
        yield steps
    _write(network, moments)


def settle(network: Network) -> None:
    """Keep its moments for good. Even a slight shift can ruin a policy that was fitted to them."""
    network.load_state(network.state() | {"count": np.array([1e15])})


def _write(network: Network, moments: State) -> None:
    network.load_state(moments | {"count": np.array([moments["count"]])})


def merge_moments(moments: State, batch: Array, scale: float = 1.0) -> State:
    """The count, mean and variance of the earlier rows together with `batch * scale`."""
    count, mean, variance = moments["count"], moments["mean"], moments["variance"]
    centre = batch.mean(axis=0, dtype=np.float64)
    pieces = np.array_split(batch, min(batch.size // _PIECE + 1, len(batch)))
    squares = sum(np.square(x - centre.astype(np.float32)).sum(axis=0) for x in pieces)
    total = count + len(batch)
    shift = centre * scale - mean
    spread = count * variance + scale**2 * squares + shift**2 * count * len(batch) / total
    return {"count": total, "mean": mean + shift * len(batch) / total, "variance": spread / total}


def merge_observations(moments: State, batch: Array, scale: float) -> State:
    """As `merge_moments`, but an outlier counts only as far out as a network is shown it."""
    return merge_moments(
        moments, batch if batch.dtype == np.uint8 else _tamed(moments, batch), scale
    )


def _tamed(moments: State, batch: Array) -> Array:
    """A number is an outlier only if it is far from both the earlier rows and most of its batch."""
    if moments["count"]:
        centre, spread = moments["mean"], np.sqrt(moments["variance"])
    else:
        centre, spread = np.median(batch, axis=0), np.zeros(batch.shape[1:])
    distances = abs(batch - centre)
    # Flags, one-hot vectors and pixels are rightly rare.
    far = (distances > _WILD * spread) & ((batch < 0) | (batch > 1))
    if not far.any():
        return batch
    spread = usual_size(distances, spread)
    limited = batch.clip(centre - LIMIT * spread, centre + LIMIT * spread)
    return np.where(far & (distances > _WILD * spread), limited, batch).astype(batch.dtype)


def usual_size(sizes: Array, so_far: Array | float) -> Array:
    """What nine in ten of the rows stay within, or `so_far` if that is more. 1 stands for 0."""
    usual = np.sort(sizes, axis=0)[len(sizes) * 9 // 10 - 1] if len(sizes) > 1 else 0
    larger = np.maximum(usual, so_far)
    return np.where(larger > 0, larger, 1)
