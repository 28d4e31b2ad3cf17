"""--random-shift: images are moved a little before they are learnt from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core.settings import setting
from twinrl.common.envs.catalog import EnvironmentConfig
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.memory.transforms import shifted
from twinrl.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ShiftConfig(EnvironmentConfig):
    random_shift: int = setting(
        0, "augment images by shifts of up to this many pixels (DrQ)", at_least=0
    )


class RandomShift:
    def __init__(
        self,
        pixels: int,
        env_spec: EnvironmentSpec,
        make_generator: Callable[[str], np.random.Generator],
    ) -> None:
        self._pixels, self._observations = pixels, env_spec.observations
        if not pixels:
            return
        if not env_spec.observations.has_images:
            raise UsageError(f"--random-shift needs images, and {env_spec.id} has none")
        images = [part.image for part in env_spec.observations.parts if part.image]
        if pixels >= (side := min(min(image.height, image.width) for image in images)):
            raise UsageError(f"--random-shift must be below {side}, an image's shorter side")
        # Only now, since it becomes a part of checkpoints.
        self._rng = make_generator("shifts")

    def __call__(self, batch: Mapping[str, Array], rows: int = 1) -> dict[str, Array]:
        """Each run of `rows` is one sequence. `next_obs` moves independently of `obs`."""
        result = dict(batch)
        for name in ("obs", "next_obs"):
            if self._pixels and name in batch:
                obs = batch[name]
                samples = obs.reshape(-1, rows, *obs.shape[1:])
                moved = shifted(samples, self._observations, self._pixels, self._rng)
                result[name] = moved.reshape(obs.shape)
        return result
