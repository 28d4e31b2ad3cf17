"""Turns the observations of any supported space into one array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from twinrl.backends import Spec, Tensor
from twinrl.backends.tensor import Array
from twinrl.common.core.leaves import Space, leaves, take_apart
from twinrl.common.core.observation_parts import Part
from twinrl.common.core.values import as_numbers, require_finite
from twinrl.errors import UsageError

_HOLDS = "an observation holds"


class Observations:
    """An image becomes (channels, height, width), and everything else a vector.

    A Box of bytes stays uint8 until `to_float` scales it inside a graph. The parts of a Dict or a
    Tuple are joined, images too, and networks cut them out again. So memories, normalisers and
    algorithms only ever see one array. With several `frames`, each part's lie side by side.
    """

    def __init__(self, space: Space, frames: int = 1, nested_images: bool = True) -> None:
        """Without `nested_images`, those in a Dict, a Tuple or a colour stack are plain vectors."""
        self.space, self.frames = space, frames
        self.parts: list[Part] = []
        size = 0
        for path, leaf in leaves(space):
            self.parts.append(Part(path, leaf, size, colour_stacks=nested_images))
            size += self.parts[-1].size
        self._box = self.parts[0] if isinstance(space, spaces.Box) else None
        image = self._box.image if self._box else None
        self.is_image = image is not None
        self.has_image_parts = nested_images and not self._box and any(p.image for p in self.parts)
        self.is_colour_stack = self.is_image and len(self.parts[0].shape) == 4
        self.has_images = self.is_image or self.has_image_parts
        #: What `to_float` multiplies by. The bytes in a Dict or a Tuple are scaled by `encode`.
        self.scale = 1 / self._box.top if self._box else 1.0
        self._dtype = "uint8" if self._box and self._box.is_bytes else "float32"
        shape = (image.frames * image.channels, image.height, image.width) if image else (size,)
        self._frame_shape = shape
        self.spec = Spec((frames * shape[0], *shape[1:]), self._dtype)
        #: The commonest case, an array that is laid out already, needs only a copy.
        self._as_given = (
            bool(self._box) and space.shape == shape and not (image and image.channels_last)
        )
        self._numpy_dtype = np.dtype(self._dtype)
        self._safe_dtypes = "B" if self._dtype == "uint8" else "fd"

    def encode(self, obs: Any) -> Array:
        """One frame, in a new array, so an environment may reuse its own. `check` comes later."""
        plain = self._as_given and type(obs) is np.ndarray and obs.shape == self._frame_shape
        if plain and obs.dtype.char in self._safe_dtypes:
            return np.array(obs, self._numpy_dtype)
        frame: Array = self._encode(take_apart(self.space, obs, "an observation"), ())[0]
        return frame

    def encode_rows(self, batch: Any, count: int) -> Array:
        """The same for a batch, as a vector environment returns it."""
        return self.check(self._encode(take_apart(self.space, batch, "an observation"), (count,)))

    def _encode(self, values: Sequence[Any], rows: tuple[int, ...]) -> Array:
        if self._box:
            batch = self._box.read(values[0], rows).reshape(-1, self._box.size)
            laid_out: Array = self._box.image.channels_first(batch) if self._box.image else batch
            return laid_out.astype(self._dtype, order="C")
        flat = np.zeros((math.prod(rows), *self._frame_shape), np.float32)
        for part, value in zip(self.parts, values, strict=True):
            part.write(flat, part.read(value, rows))
        return flat

    def decode(self, batch: Array) -> Array:
        """Single frames of a Box, as its environment has them."""
        assert self._box
        image = self._box.image
        if image and image.channels_last:
            planes = batch.reshape(-1, image.channels, image.height, image.width)
            batch = planes.transpose(0, 2, 3, 1)
        return batch.reshape(-1, *self._box.shape).astype(self.space.dtype)

    def with_frames(self, frames: Array, earlier: Array | None = None) -> Array:
        """Add a new frame to each of a batch of stacks. A new stack repeats its first frame."""
        if self.frames == 1:
            return frames
        new = frames.reshape(len(frames), -1)
        pieces = []
        for part in self.parts:
            frame = new[:, part.start : part.start + part.size]
            if earlier is None:
                pieces += [frame] * self.frames
            else:
                kept = earlier.reshape(len(new), -1)[:, self.columns_of(part)][:, part.size :]
                pieces += [kept, frame]
        stacks: Array = np.concatenate(pieces, axis=1)
        return stacks.reshape(len(new), *self.spec.resolve())

    def stacks_of(self, oldest: Array, *later: Array) -> Array:
        """Stacks from a batch of frames for each of their places."""
        stacks = self.with_frames(oldest)
        for frames in later:
            stacks = self.with_frames(frames, stacks)
        return stacks

    def columns_of(self, part: Part) -> slice:
        """Where all the frames of a part lie in the flat observation."""
        return slice(self.frames * part.start, self.frames * (part.start + part.size))

    def stack(self, encoded: Sequence[Array]) -> Array:
        """Frames from `encode` as a batch, which is checked."""
        return require_finite(np.array(encoded), _HOLDS)

    def check(self, batch: Array) -> Array:
        return require_finite(batch, _HOLDS)

    def encode_batch(self, obs: Any) -> tuple[Array, bool]:
        """Encode what a user gives: one observation, a list, or a vector environment's batch.

        Return a batch, and whether it was one observation.
        """
        if isinstance(obs, list) and self.space.shape is None:
            if not obs:
                raise UsageError("a batch needs at least one observation")
            return np.concatenate([self.encode_batch(one)[0] for one in obs]), False
        values = take_apart(self.space, obs, "an observation", spare_keys=True)
        rows = self._batch_shape(values)
        if rows == (0,):
            raise UsageError("a batch needs at least one observation")
        if self.frames == 1:
            return self.check(self._encode(values, rows)), not rows
        frames = self._encode(values, (*rows, self.frames))
        by_age = frames.reshape(-1, self.frames, *self._frame_shape).swapaxes(0, 1)
        return self.check(self.stacks_of(*by_age)), not rows

    def _batch_shape(self, values: Sequence[Any]) -> tuple[int, ...]:
        """The length of the axis that every part has in front of its own, if there is one."""
        arrays = [as_numbers(value) for value in values]
        for part, array in zip(self.parts, arrays, strict=True):
            if array is None or array.ndim != len(part.shape) + 1 + (self.frames > 1):
                return ()
        return (len(values[0]),)

    def to_float(self, obs: Tensor) -> Tensor:
        return obs.to_float() if self.scale == 1 else obs.to_float() * self.scale
