"""Values and gradients of a function of tensors, through a backend's real training step."""

import numpy as np

from twinrl.backends import Network, RMSprop, Update


def constant_network(backend, *arrays, name="net"):
    """A network whose parameters "0", "1", ... hold the given arrays."""

    def forward(layers):
        return [
            layers.parameter(str(i), np.shape(array), lambda *_, array=array: array)
            for i, array in enumerate(arrays)
        ]

    return Network(backend, name, forward, [], np.random.default_rng(0))


def upstream(shape):
    """Distinct weights for the outputs, so that a misrouted gradient shows."""
    return np.random.default_rng(99).uniform(0.5, 1.5, shape).astype(np.float32)


def value_and_gradients(backend, function, *arrays, weighted=True):
    """Return function(*arrays), and the gradients of its (weighted) sum."""
    network = constant_network(backend, *arrays)

    def loss():
        inputs = network()
        value = function(*inputs)
        total = (value.to_float() * (upstream(value.shape) if weighted else 1)).sum()
        # Keeps every input in the step, also one that the function gives no gradient.
        return {"loss": total + sum(x.sum() for x in inputs) * 0, "value": value}

    update = Update(loss, {}, [network], RMSprop())
    # Twice, since a static graph must not carry anything over from the call before.
    update({}, lr=0)
    return update({}, lr=0)["value"], list(update.gradients().values())


def finite_differences(reference, *arrays, step=1e-6):
    arrays = [np.array(array, np.float64) for array in arrays]
    weights = upstream(np.shape(reference(*arrays)))
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            middle, totals = array[index], []
            for array[index] in (middle + step, middle - step, middle):
                totals.append((reference(*arrays) * weights).sum())
            gradient[index] = (totals[0] - totals[1]) / (2 * step)
    return gradients
