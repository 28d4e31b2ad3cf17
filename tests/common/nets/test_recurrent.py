"""The cells, against torch's own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from twinrl.backends import Adam, Function, Network, Spec, Update
from twinrl.common.nets.recurrent import CELLS
from twinrl.errors import ShapeError

BATCH, TIME, FEATURES, SIZE = 3, 11, 2, 5
every_cell = pytest.mark.parametrize("kind", CELLS)


def make(backend, kind):
    """A network with random weights, and torch's layer with the same."""

    def forward(layers, x, state, *restarts):
        cell = CELLS[kind](layers, "cell", SIZE)
        return cell.step(x, state) if x.ndim == 2 else cell.unroll(x, state, *restarts)

    rng, width = np.random.default_rng(0), SIZE * CELLS[kind].num_parts
    network = Network(backend, "net", forward, [Spec((1, FEATURES)), Spec((1, width))], rng)
    network.load_state({k: rng.uniform(-1, 1, shape) for k, shape in network.shapes.items()})
    reference = getattr(torch.nn, kind.upper())(FEATURES, SIZE, batch_first=True)
    reference.load_state_dict(
        {torch_name(key): torch.tensor(x.T) for key, x in network.state().items()}
    )
    x, state = (
        rng.standard_normal(s, np.float32) for s in [(BATCH, TIME, FEATURES), (BATCH, width)]
    )
    return network, reference, x, state


def torch_name(key):
    *_, source, kind = key.split("/")
    return f"{kind}_{'ih' if source == 'input' else 'hh'}_l0"


def in_torch(reference, x, state):
    parts = tuple(part[None].contiguous() for part in torch.tensor(state).split(SIZE, dim=1))
    outputs, after = reference(torch.tensor(x), parts if len(parts) > 1 else parts[0])
    return outputs, torch.cat(after if len(parts) > 1 else [after], dim=2)[0]


def specs(arrays):
    return {name: Spec(x.shape, x.dtype.name) for name, x in arrays.items()}


def unrolled(network, **arrays):
    def both(**tensors):
        return dict(zip(("outputs", "state"), network(*tensors.values()), strict=True))

    return Function(network.backend, both, specs(arrays))(**arrays).values()


@every_cell
def test_a_sequence_has_torchs_outputs_and_last_state(backend, kind):
    network, reference, x, state = make(backend, kind)
    found, expected = unrolled(network, x=x, state=state), in_torch(reference, x, state)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs.detach(), atol=1e-5)


@every_cell
@pytest.mark.parametrize("from_zeros", [True, False])
def test_a_sequence_is_its_steps_across_the_ends_of_episodes(backend, kind, from_zeros):
    network, _, x, state = make(backend, kind)
    first = np.zeros((BATCH, TIME), bool)
    first[[0, 0, 0, 1], [0, 4, 5, TIME - 1]] = True
    fresh = np.random.default_rng(1).standard_normal((BATCH, TIME, state.shape[1]), np.float32)
    given = {} if from_zeros else {"fresh": fresh}
    outputs, last = unrolled(network, x=x, state=state, first=first, **given)
    inputs = specs({"x": x[:, 0], "state": state})
    step = Function(backend, lambda x, state: network(x, state), inputs)
    for t in range(TIME):
        state = np.where(first[:, t, None], 0 if from_zeros else fresh[:, t], state)
        state = step(x=x[:, t], state=state)
        assert_allclose(outputs[:, t], state[:, :SIZE], atol=1e-5)
    assert_allclose(last, state, atol=1e-5)


@every_cell
def test_gradients_are_torchs_and_stop_at_the_start_of_an_episode(backend, kind):
    network, reference, x, state = make(backend, kind)
    arrays = {"x": x, "state": state, "first": np.tile(np.arange(TIME) == 4, (BATCH, 1))}

    def loss(x, state, first):
        return {"loss": network(x, state, first)[0].sum()}

    update = Update(loss, specs(arrays), [network], Adam())
    update(arrays, lr=0)
    episodes = [(x[:, :4], state), (x[:, 4:], np.zeros_like(state))]
    sum(in_torch(reference, *episode)[0].sum() for episode in episodes).backward()
    assert len(update.gradients()) == 4
    for name, gradient in update.gradients().items():
        expected = reference.get_parameter(torch_name(name)).grad
        assert_allclose(gradient.T, expected, rtol=1e-4, atol=1e-4)


def test_flags_that_are_not_one_for_each_step_are_refused(make_backend):
    network, _, x, state = make(make_backend("torch"), "gru")
    with pytest.raises(ShapeError, match=r"unroll needs .* \(batch, time\)"):
        unrolled(network, x=x, state=state, first=np.zeros((BATCH, TIME + 1), bool))
