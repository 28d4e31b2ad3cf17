"""A training step's gradients and its optimiser: on NumPy, or through nnabla on any device."""

import functools
import math
from collections.abc import Sequence

import nnabla as nn
import nnabla.functions as F
import numpy as np

from twinrl.backends.nnabla.memory import DeviceMemory, Joined, is_small, pieces, view
from twinrl.backends.optimizers import Optimizer
from twinrl.backends.tensor import Array, Shape

#: For each parameter, its optimiser slots.
_Slots = Sequence[Sequence[nn.NdArray]]


class HostStepper:
    """Runs the optimiser on large tensors in pieces, and on all the small ones as one vector."""

    def __init__(self, optimizer: Optimizer, trained: Sequence[nn.Variable], slots: _Slots) -> None:
        self._optimizer = optimizer
        self._trained = trained
        self._tensors = [
            [view(x).reshape(-1) for x in (variable.data, *own)]
            for variable, own in zip(trained, slots, strict=True)
        ]
        self._small = [i for i, variable in enumerate(trained) if is_small(variable.size)]
        self._large = [i for i in range(len(trained)) if i not in self._small]
        #: The variables whose gradients `clear` sets to zero. The others' must be overwritten.
        self.zeroed = [trained[i] for i in self._small]
        self._sizes = np.array([variable.size for variable in self.zeroed], int)
        self._small_gradient = _share_gradients(self.zeroed)
        self._gradients = [view(variable.grad).reshape(-1) for variable in trained]
        kinds = zip(*(self._tensors[i] for i in self._small), strict=True)
        self._joined = Joined([x for kind in kinds for x in kind])
        self._value, *self._slots = self._joined.whole.reshape(1 + len(optimizer.slots), -1)

    def clear(self) -> None:
        self._small_gradient.fill(0)

    def take(self) -> list[float]:
        """Note the gradients for the next step, and return their norms."""
        for i in self._large:
            # nnabla frees a gradient before it is overwritten, so it may have moved.
            self._gradients[i] = view(self._trained[i].grad).reshape(-1)
        return [math.sqrt(g.dot(g)) for g in self._gradients]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        for i in self._large:
            for gradient, value, *slots in pieces([self._gradients[i], *self._tensors[i]]):
                scaled = gradient if scales[i] == 1 else gradient * scales[i]
                self._optimizer.step(value, scaled, slots, lr, count)
        if self._small:
            self._joined.gather()
            self._optimizer.step(self._value, self._scaled(scales), self._slots, lr, count)
            self._joined.scatter()

    def _scaled(self, scales: Sequence[float]) -> Array:
        if min(scales) == max(scales) == 1:
            return self._small_gradient
        each = np.array(scales, np.float32)[self._small]
        scaled: Array = self._small_gradient * each.repeat(self._sizes)
        return scaled


def _share_gradients(variables: Sequence[nn.Variable]) -> Array:
    """Make the variables' gradients parts of one vector, and return it."""
    if not variables:
        return np.zeros(0, np.float32)
    whole, start = nn.NdArray((sum(variable.size for variable in variables),)), 0
    vector = view(whole)
    for variable in variables:
        variable.grad = whole.narrow(0, start, variable.size).view(variable.shape)
        start += variable.size
    return vector


class DeviceStepper:
    def __init__(
        self,
        memory: DeviceMemory,
        optimizer: Optimizer,
        trained: Sequence[nn.Variable],
        slots: _Slots,
    ) -> None:
        self._memory = memory
        self._optimizer = optimizer
        self._values = [variable.data for variable in trained]
        self._gradients = [variable.grad for variable in trained]
        self._slots = slots

    def clear(self) -> None:
        for gradient in self._gradients:
            gradient.zero()

    def take(self) -> list[float]:
        with nn.context_scope(self._memory.context):
            # Two stages, because nnabla adds one by one and a long float32 sum drifts.
            sums = [
                F.sum(F.reshape(g * g, _rows(g.size), inplace=False), axis=1)
                for g in self._gradients
            ]
        return [math.sqrt(self._memory.read(rows, "float64").sum()) for rows in sums]

    def step(self, scales: Sequence[float], lr: float, count: int) -> None:
        with nn.context_scope(self._memory.context):
            for value, slots, gradient, scale in zip(
                self._values, self._slots, self._gradients, scales, strict=True
            ):
                scaled = gradient if scale == 1 else gradient * scale
                self._optimizer.step(value, scaled, slots, lr, count)


@functools.cache
def _rows(size: int) -> Shape:
    width = max(n for n in range(1, 1025) if size % n == 0)
    return size // width, width
