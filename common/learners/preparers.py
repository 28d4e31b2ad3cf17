"""The built-in preparers. Most show a batch as an equivalent one: turned, mirrored or shifted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.observations import Observations
from twinrl.common.core.settings import setting
from twinrl.common.learners.optimization import OptimizerConfig
from twinrl.common.learners.plan import Preparer
from twinrl.common.nets.normalizer import Normalizer
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class PreparerConfig(OptimizerConfig):
    random_shift: int = setting(
        0, "augment images by shifts of up to this many pixels (DrQ)", at_least=0
    )

    #: Whether its batches are drawn from a buffer, and not taken from a rollout.
    replays: ClassVar[bool]

    @property
    def sequence_rows(self) -> int:
        """How many neighbouring rows of a batch are one sequence."""
        return 1


def standard_preparers(builder: Builder) -> list[Preparer]:
    """Those that the settings ask for."""
    config, preparers = builder.config, list[Preparer]()
    if config.replays and config.symmetries:
        preparers.append(Symmetries(builder))
    if config.random_shift:
        preparers.append(RandomShift(builder))
    # Offline, the moments stay those of the dataset.
    if builder.normalizer and not builder.offline:
        scale, interval = builder.env_spec.observations.scale, 16 if config.replays else 1
        preparers.append(Normalizer(builder.normalizer, scale, builder.clock, interval))
    return preparers


class Symmetries:
    """Deals a batch's rows out to the environment's symmetries, in a random order."""

    def __init__(self, builder: Builder) -> None:
        if builder.config.frame_stack > 1 or builder.config.wrapper:
            raise UsageError(
                "--symmetries cannot be used with --frame-stack or --wrapper; add --no-symmetries"
            )
        self._symmetries, self._rng = (
            builder.env_spec.traits.symmetries,
            builder.generator("replay"),
        )
        if not self._symmetries:
            raise UsageError(
                f"--symmetries needs an environment that has them, and {builder.env_spec.id} "
                "has none"
            )

    def __call__(self, batch: dict[str, Array]) -> Mapping[str, Array]:
        apply_symmetries(batch, self._symmetries, self._rng)
        return {}


class RandomShift:
    """`next_obs` moves independently of `obs`."""

    per_update = True

    def __init__(self, builder: Builder) -> None:
        self._pixels, self._rows = builder.config.random_shift, builder.config.sequence_rows
        self._observations = observations = builder.env_spec.observations
        if not observations.has_images:
            raise UsageError(f"--random-shift needs images, and {builder.env_spec.id} has none")
        images = [part.image for part in observations.parts if part.image]
        if self._pixels >= (side := min(min(image.height, image.width) for image in images)):
            raise UsageError(f"--random-shift must be below {side}, an image's shorter side")
        self._rng = builder.generator("shifts")

    def __call__(self, batch: Mapping[str, Array]) -> Mapping[str, Array]:
        return {name: self._moved(batch[name]) for name in ("obs", "next_obs") if name in batch}

    def _moved(self, obs: Array) -> Array:
        samples = obs.reshape(-1, self._rows, *obs.shape[1:])
        return shifted(samples, self._observations, self._pixels, self._rng).reshape(obs.shape)


def apply_symmetries(
    batch: dict[str, Array], symmetries: Sequence[tuple[Array, Array]], rng: np.random.Generator
) -> None:
    """Change `batch` in place.

    Under `(cells, actions)`, the new flat observation is `old[cells]`, and the new action `a`
    does what `actions[a]` did.
    """
    for start, number in enumerate(rng.permutation(len(symmetries))):
        cells, actions = symmetries[number]
        rows = slice(start, None, len(symmetries))
        orders = {"obs": cells, "next_obs": cells, "mask": actions, "next_mask": actions}
        for name in orders.keys() & batch.keys():
            flat = batch[name].reshape(len(batch[name]), -1)
            flat[rows] = flat[rows].take(orders[name], axis=1)
        batch["action"][rows] = np.argsort(actions)[batch["action"][rows]]


def shifted(obs: Array, observations: Observations, pixels: int, rng: np.random.Generator) -> Array:
    """Move each sample's images by up to `pixels` each way, and repeat their edges (DrQ).

    All the frames of a sample move together, those of a whole sequence too.
    """
    if observations.is_image:
        planes = obs.reshape(len(obs), -1, *obs.shape[-2:], 1)
        return _shift(planes, pixels, rng).reshape(obs.shape)
    result = obs.copy()
    for part in observations.parts:
        if image := part.image:
            own = result[..., observations.columns_of(part)]
            channels = image.channels if image.channels_last else 1
            planes = own.reshape(len(obs), -1, image.height, image.width, channels)
            own[:] = _shift(planes, pixels, rng).reshape(own.shape)
    return result


def _shift(planes: Array, pixels: int, rng: np.random.Generator) -> Array:
    """`planes` is (batch, planes, height, width, channels)."""
    height, width = planes.shape[2:4]
    margin, none = (pixels, pixels), (0, 0)
    padded = np.pad(planes, (none, none, margin, margin, none), mode="edge")
    corners = rng.integers(2 * pixels + 1, size=(len(planes), 2))
    return np.stack(
        [
            sample[:, top : top + height, left : left + width]
            for sample, (top, left) in zip(padded, corners, strict=True)
        ]
    )
