"""A function of tensors, and the parameters that it owns on one backend."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from twinrl.backends.base import Backend
from twinrl.backends.layers import Initializer, Layers
from twinrl.backends.mode import current_mode, using
from twinrl.backends.state import check_arrays
from twinrl.backends.tensor import Array, Parameter, Shape, Spec, Tensor, fail
from twinrl.backends.training import Storage


class Network:
    """A function of tensors, with its parameters and buffers. Call it inside a traced function.

    Args:
        backend: Where its parameters live.
        name: The prefix of their names.
        forward: A function `forward(layers, *inputs, **options)`, which is traced once to create
            the parameters.
        inputs: A `Spec` for each of its inputs.
        rng: Draws the first weights on the host, so that they are the same on every backend.
    """

    def __init__(
        self,
        backend: Backend,
        name: str,
        forward: Callable[..., Tensor],
        inputs: Sequence[Spec],
        rng: np.random.Generator,
    ) -> None:
        self.backend = backend
        self.name = name
        self.parameters: dict[str, Parameter] = {}
        self._forward = forward
        self.inputs = inputs

        def create(key: str, shape: Shape, init: Initializer, trainable: bool) -> Tensor:
            value = np.asarray(init(rng, shape), np.float32).reshape(shape)
            storage = backend.allocate(f"{name}/{key}", value)
            self.parameters[key] = Parameter(f"{name}/{key}", shape, storage, trainable)
            return self.parameters[key]

        # Orthogonal weights are drawn with BLAS.
        with backend.own_threads():
            forward(Layers(create), *(Tensor("input", [], s.resolve(), s.dtype) for s in inputs))

    def __call__(self, *inputs: Tensor, training: bool | None = None, **options: Any) -> Tensor:
        """`training=True` or `False` sets the mode of this call, and of the networks it calls."""
        mode = current_mode()
        if training is not None:
            if "training" in inspect.signature(self._forward).parameters:
                fail(f"the function of {self.name} is not given training; read layers.training")
            mode = replace(mode, forced=training)
        with using(mode):
            return self._forward(
                Layers(self._find, self, mode.is_training(self)), *inputs, **options
            )

    def _find(self, key: str, shape: Shape, _init: Initializer, _trainable: bool) -> Tensor:
        if key not in self.parameters:
            fail(f"{self.name} was built without a parameter {key!r}")
        if (built := self.parameters[key].shape) != shape:
            fail(f"{self.name}/{key} has shape {built}, but this input needs {shape}")
        return self.parameters[key]

    def copy(self, name: str) -> "Network":
        """Return a network `name` with the same function and values, such as a target."""
        twin = Network(self.backend, name, self._forward, self.inputs, np.random.default_rng(0))
        twin.follow(self)
        return twin

    def follow(self, source: "Network", tau: float = 1.0) -> None:
        """Move a fraction `tau` of the way to `source`: a soft update, or at 1 a hard one."""
        pairs = self.paired_with(source)
        self.backend.blend([pair[0] for pair in pairs], [pair[1] for pair in pairs], tau)

    def paired_with(self, source: "Network") -> list[tuple[Storage, Storage]]:
        """The storage of each of its parameters, and that of the one in `source` to follow."""
        if source.backend is not self.backend or source.shapes != self.shapes:
            fail(f"{self.name} cannot follow {source.name}: their backends or parameters differ")
        return [(p.storage, source.parameters[key].storage) for key, p in self.parameters.items()]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each parameter's shape, by name."""
        return {key: parameter.shape for key, parameter in self.parameters.items()}

    def state(self) -> dict[str, Array]:
        """A copy of each parameter's values, by name."""
        return {key: self.backend.read(p.storage) for key, p in self.parameters.items()}

    def load_state(self, state: Mapping[str, Array]) -> None:
        """Take the values in `state`, as `state()` gave them."""
        check_arrays(state, self.shapes)
        for key, parameter in self.parameters.items():
            self.backend.write(parameter.storage, np.asarray(state[key], np.float32))


def named_weights(networks: Sequence[Network]) -> dict[str, Array]:
    """Every parameter's value, under its full name, such as `q_func/fc1/weight`."""
    return {
        p.name: net.backend.read(p.storage) for net in networks for p in net.parameters.values()
    }
