"""R2D2's loss against plain loops over torch's own LSTM, and its replay against known episodes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from short_runs import short

from twinrl.algorithms.r2d2 import R2D2, n_step_returns, rescale, unscale
from twinrl.backends import Function, Spec
from twinrl.errors import UsageError

BURN_IN, LEARNT, N_STEP, GAMMA, SIZE = 2, 4, 3, 0.9, 5
WINDOW = {"burn_in": BURN_IN, "sequence_length": LEARNT, "n_step": N_STEP}
ROWS = BURN_IN + LEARNT + N_STEP


def test_rescaling_and_its_inverse(backend):
    values = np.float32([0, 1e-6, 3, -8, 99, -1e6])
    scaled = Function(backend, rescale, {"value": Spec((6,))})(value=values)
    assert_allclose(scaled, [0, 5.01e-7, 1.003, -2.008, 9.099, -1999.0005], rtol=1e-5)
    assert_allclose(Function(backend, unscale, {"scaled": Spec((6,))})(scaled=scaled), values, 1e-5)


def test_a_sum_of_rewards_stops_with_its_episode(backend):
    # Row 2 is the last observation of an episode: a truncated one, and then a terminated one.
    inputs = {
        "reward": np.float32([[1, 2, 99, 4, 8]] * 2),
        "discount": np.float32([[0.5] * 5, [0.5, 0, 0.5, 0.5, 0.5]]),
        "is_step": np.array([[True, True, False, True, True]] * 2),
        "value": np.float32([[99, 99, 16, 99, 99]] * 2),
    }
    specs = {name: Spec(x.shape, x.dtype.name) for name, x in inputs.items()}
    returns = Function(backend, lambda **x: n_step_returns(**x, n=3), specs)(**inputs)
    assert returns.tolist() == [[1 + 1 + 4, 2 + 8], [1 + 1, 2]]


class Reference(torch.nn.Module):
    """An LSTM and a linear layer, in float64, with the weights of an agent's two networks."""

    def __init__(self, networks):
        super().__init__()
        self.cell, self.output = torch.nn.LSTMCell(1, SIZE), torch.nn.Linear(SIZE, 2)
        weights = networks[0].state() | networks[1].state()
        self.named = {
            "lstm/input/weight": self.cell.weight_ih,
            "lstm/input/bias": self.cell.bias_ih,
            "lstm/state/weight": self.cell.weight_hh,
            "lstm/state/bias": self.cell.bias_hh,
            "output/weight": self.output.weight,
            "output/bias": self.output.bias,
        }
        assert weights.keys() == self.named.keys()
        for name, parameter in self.named.items():
            parameter.data = torch.tensor(weights[name].T, dtype=torch.float64)

    def forward(self, sequence):
        state, values = torch.tensor(sequence["state"]).double().chunk(2), []
        for t in range(ROWS):
            if sequence["first"][t] or t == BURN_IN:
                state = [x.detach() * (not sequence["first"][t]) for x in state]
            state = self.cell(torch.tensor(sequence["obs"][t]).double(), state)
            values.append(self.output(state[0]))
        return values


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x


def h_inverse(x):
    return np.sign(x) * (((np.sqrt(1 + 4e-3 * (abs(x) + 1.001)) - 1) / 2e-3) ** 2 - 1)


def errors_by_hand(sequence, online, target, rescaled):
    values, target_values = online(sequence), target(sequence)
    for start in range(BURN_IN, BURN_IN + LEARNT):
        if not sequence["is_step"][start]:
            continue
        total, discount, t = 0, 1, start
        while t < start + N_STEP and sequence["is_step"][t]:
            total += discount * sequence["reward"][t]
            discount *= 0 if sequence["terminal"][t] else GAMMA
            t += 1
        best = max(np.flatnonzero(sequence["mask"][t]), key=lambda action: values[t][action])
        value = target_values[t][best].item()
        wanted = h(total + discount * h_inverse(value)) if rescaled else total + discount * value
        yield values[start][sequence["action"][start]] - wanted


def random_batch(rng, size):
    is_step = rng.random((size, ROWS)) > 0.25
    is_step[:, 1:] |= ~is_step[:, :-1]
    return {
        "obs": rng.standard_normal((size, ROWS, 1), np.float32),
        "mask": np.array([[1, 1], [1, 1], [0, 1], [1, 0]], bool)[
            rng.integers(4, size=(size, ROWS))
        ],
        "action": rng.integers(2, size=(size, ROWS)),
        "reward": 5 * rng.standard_normal((size, ROWS), np.float32),
        "is_step": is_step,
        "first": np.pad(~is_step[:, :-1], [(0, 0), (1, 0)]),
        "terminal": np.pad(~is_step[:, 1:], [(0, 0), (0, 1)]) & (rng.random((size, 1)) < 0.5),
        "state": rng.standard_normal((size, 2 * SIZE), np.float32),
        "weight": rng.random(size, np.float32),
    }


@pytest.mark.parametrize("rescaled", [True, False])
def test_the_loss_its_gradients_and_the_priorities(backend, rescaled):
    plain = {"hidden": (), "dueling": False, "recurrent_size": SIZE, "clip_norm": 0, "gamma": GAMMA}
    agent = R2D2(
        "Counter-v0", backend=backend, batch_size=12, rescale_values=rescaled, **WINDOW | plain
    )
    rng = np.random.default_rng(0)
    for network in (*agent.online, *agent.targets):
        network.load_state({k: rng.standard_normal(x) for k, x in network.shapes.items()})
    batch = random_batch(rng, 12)
    found = agent.update(batch, lr=0)

    online, target, loss, priorities = Reference(agent.online), Reference(agent.targets), 0, []
    for row in range(12):
        sequence = {name: x[row] for name, x in batch.items()}
        errors = torch.stack(list(errors_by_hand(sequence, online, target, rescaled))).abs()
        loss += sequence["weight"] * errors.square().sum() / LEARNT / 12
        priorities.append((0.9 * errors.max() + 0.1 * errors.mean()).item())
    loss.backward()
    assert found["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_allclose(found["priority"], priorities, rtol=1e-5)
    for name, gradient in agent.update.gradients().items():
        expected = online.named[name.partition("/")[2]].grad.numpy().T
        assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5, err_msg=name)


def filled(steps, **settings):
    """An agent that has not learnt, and every sequence that it can draw."""
    counter = {"lengths": [7, 1, 3], "ending": "terminated"}
    fixed = {"update_start": 10**6, "evaluate_interval": 0, "num_envs": 1, "batch_size": 1}
    agent = R2D2("Counter-v0", env_kwargs=counter, **WINDOW | fixed | settings)
    agent.train(steps, quiet=True)
    numbers, batch = agent.learner.memory.sample(500, 1.0)
    _, rows = np.unique(numbers, return_index=True)
    assert len(rows) == len(agent.learner.memory)
    return agent, {name: x[rows] for name, x in batch.items()}


def stream(episodes):
    return [100 * e + t for e in range(episodes) for t in range([7, 1, 3][e % 3] + 1)]


@pytest.mark.parametrize(("buffer_size", "starts"), [(100, range(0, 33, 4)), (21, [24, 28, 32])])
@pytest.mark.parametrize("num_envs", [1, 3])
def test_sequences_are_whole_and_follow_one_another(buffer_size, starts, num_envs):
    _, batch = filled(33 * num_envs, buffer_size=buffer_size * num_envs, num_envs=num_envs)
    places = batch["obs"][..., 0]
    expected = [stream(9)[start : start + ROWS] for start in starts] * num_envs
    assert sorted(places.tolist()) == sorted(expected)
    remaining = np.take([7, 1, 3], places.astype(int) // 100 % 3) - places % 100
    assert_equal(batch["first"], places % 100 == 0)
    assert_equal(batch["is_step"], remaining > 0)
    assert_equal(batch["terminal"], remaining == 1)


def test_a_sequence_from_its_stored_state_gives_the_values_that_acting_gave():
    agent, batch = filled(33, rescale_values=False)
    inputs = {name: batch[name] for name in ("obs", "state", "first")}
    specs = {name: Spec(x.shape, x.dtype.name) for name, x in inputs.items()}

    def values(obs, state, first):
        features, _ = agent.builder.recurrence.unroll(obs, state, first)
        return agent.q(features.reshape(first.size, -1)).reshape(*first.shape, -1)

    found = Function(agent.backend, values, specs)(**inputs)
    expected = {}
    for place in stream(9):
        if place % 100 == 0:
            state = agent.actor_state()
        expected[place] = agent.q_values([place], state=state)
        agent.act([place], state=state)
    # A sequence that begins with an episode's last observation has no use for that row.
    used = batch["is_step"] | (np.arange(ROWS) > 0)
    wanted = [expected[place] for place in batch["obs"][used][:, 0].tolist()]
    assert_allclose(found[used], wanted, atol=1e-5)


def test_sequences_are_drawn_by_their_priorities():
    agent, _ = filled(11, priority_exponent=1)
    assert len(agent.learner.memory) == 2
    agent.learner.memory.reprioritise(np.array([0, 1]), np.array([1.0, 3.0]))
    numbers, batch = agent.learner.memory.sample(4000, 1.0)
    assert numbers.mean() == pytest.approx(0.75, abs=0.01)
    assert_allclose(batch["weight"], np.where(numbers, 1 / 3, 1), rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hindsight": "future"}, "--hindsight"),
        ({"symmetries": True}, "--symmetries"),
        ({"buffer_size": 47}, "at least 48 to hold whole sequences of 8 steps from 3 environments"),
        ({"recurrent": None}, "--recurrent"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        R2D2(**short("r2d2", **settings))
