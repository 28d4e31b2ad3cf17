"""Each loss on numbers that can be checked by hand: its value, its gradient and its priority.

The networks are tables. Observations are one-hot and there is no hidden layer, so row 0 of the
output weight is the output for `obs`, and row 1 the output for `next_obs`.
"""

import numpy as np
import pytest
from differentiate import value_and_gradients
from numpy.testing import assert_allclose, assert_array_equal

from twinrl.algorithms import find
from twinrl.backends import Function, Spec, ops
from twinrl.common.nets.losses import quantile_loss
from twinrl.kit import onto_atoms

LN2, LN3 = np.log(2), np.log(3)
DECOY = 50


def step(algorithm, backend, online, target, settings, **sample):
    """One update on one sample that took action 1. Tables hold outputs for obs and next_obs."""
    agent = find(algorithm)(
        "Chain-v0", backend=backend, hidden=(), batch_size=1, prioritized=True, **settings
    )
    for network, table in ((agent.q, online), (agent.target, target)):
        state = {name: np.zeros_like(x) for name, x in network.state().items()}
        names = [name for name in state if name.endswith("output/weight")]
        rows = np.reshape(table, (2, -1, len(names)))
        for head, name in enumerate(names):
            state[name][:2] = rows[:, :, head]
        network.load_state(state)
    sample = {
        "obs": [1, 0, 0],
        "mask": [True, True],
        "action": 1,
        "reward": 1,
        "discount": 0.5,
        "next_obs": [0, 1, 0],
        "next_mask": [True, True],
        "weight": 1,
    } | sample
    outputs = agent.update({name: [value] for name, value in sample.items()}, lr=0)
    gradients = np.stack([agent.update.gradients()[f"q_func/{name}"] for name in names], axis=-1)
    assert not gradients[1:].any(), "the target must carry no gradient"
    return outputs["loss"], gradients[0].ravel(), outputs["priority"][0]


@pytest.mark.parametrize(
    ("settings", "sample", "loss", "gradient", "priority"),
    [
        ({}, {}, 2 * 2.5 - 1, -2, 2.5),  # 2.5 against 1 + 8/2
        ({"huber_delta": 10}, {}, 2.5**2, -5, 2.5),
        ({"double": True}, {}, 0.25, 1, 0.5),  # the online network prefers action 1: 1 + 2/2
        ({}, {"next_mask": [False, True]}, 0.25, 1, 0.5),
        ({"double": True}, {"next_mask": [True, False]}, 4, -2, 2.5),
        ({}, {"discount": 0}, 2 * 1.5 - 1, 2, 1.5),
        ({}, {"weight": 0.5}, 2, -1, 2.5),
        ({}, {"weight": 0}, 0, 0, 2.5),
    ],
)
def test_dqn(backend, settings, sample, loss, gradient, priority):
    online, target = [[DECOY, 2.5], [3, 4]], [[DECOY, DECOY], [8, 2]]
    found = step("dqn", backend, online, target, {"huber_delta": 1} | settings, **sample)
    assert_allclose(np.hstack(found), [loss, 0, gradient, priority], atol=1e-6)


@pytest.mark.parametrize(
    ("now", "next_mask", "expected"),
    [
        # The policy gives the action 1/2; the soft value of (ln 3, 0) is ln 4.
        ([0, 0], [True, True], 1 - 0.9 * LN2 + 0.5 * np.log(4)),
        ([9, 0], [True, True], 1 - 0.9 + 0.5 * np.log(4)),  # the bonus is clipped at -1
        ([0, 0], [True, False], 1 - 0.9 * LN2 + 0.5 * LN3),
    ],
)
def test_munchausen(backend, now, next_mask, expected):
    settings = {"munchausen": True, "munchausen_temperature": 1}
    found = step("dqn", backend, np.zeros(4), [now, [LN3, 0]], settings, next_mask=next_mask)
    assert_allclose(np.hstack(found), [expected**2, 0, -2 * expected, expected], rtol=1e-5)


def test_each_bootstrapped_head_has_its_own_target_and_its_own_data(backend):
    # Indexed by state, action and head. The targets are 1 + 8/2, 1 + 6/2 and 1 + 0/2.
    online = [[[DECOY] * 3, [3, 5, 7]], np.zeros((2, 3))]
    target = [np.full((2, 3), DECOY), [[8, 2, 0], [4, 6, 0]]]
    settings = {"num_heads": 3, "double": False}
    found = step("bootstrapped_dqn", backend, online, target, settings, heads=[True, True, False])
    assert_allclose(np.hstack(found), [5, 0, 0, 0, -4, 2, 0, 3], rtol=1e-6)


def test_bootstrapped_heads_learn_as_one_would_and_the_torso_from_their_mean(backend):
    batch = {"obs": [[1, 0, 0]], "next_obs": [[0, 1, 0]], "action": [1], "weight": [1]}
    batch |= {"mask": [[True] * 2], "next_mask": [[True] * 2], "reward": [3], "discount": [0]}

    def gradients(heads):
        agent = find("bootstrapped_dqn")(
            "Chain-v0", backend=backend, hidden=(1, 1), batch_size=1, num_heads=heads
        )
        agent.q.load_state({k: np.full_like(x, "weight" in k) for k, x in agent.q.state().items()})
        agent.update(batch | {"heads": [[True] * heads]}, lr=0)
        found = agent.update.gradients()
        return [found[f"q_func/{name}/bias"][-1] for name in ("head0_output", "fc1")]

    # Every head says 1, against a target of 3.
    assert_allclose([gradients(1), gradients(4)], [[-4, -4]] * 2)


THREE_ATOMS = {"num_atoms": 3, "v_min": -1, "v_max": 1}


def test_c51(backend):
    predicted = np.array([1 / 4, 1 / 4, 1 / 2])
    online = [[[DECOY, 0, 0], np.log(predicted)], np.zeros((2, 3))]
    target = [np.zeros((2, 3)), np.log([[0.2, 0.2, 0.6], [0.7, 0.2, 0.1]])]
    # Action 0 is better. Its atoms move to -0.25, 0.25 and 0.75.
    projected = np.array([0.05, 0.15 + 0.15 + 0.15, 0.05 + 0.45])
    entropy = -projected @ np.log(predicted)
    found = step("c51", backend, online, target, THREE_ATOMS, reward=0.25, weight=2)
    expected = [2 * entropy, 0, 0, 0, *2 * (predicted - projected), entropy]
    assert_allclose(np.hstack(found), expected, atol=1e-6)


def test_c51_survives_extreme_logits(backend):
    table = np.tile([1000, -1000, 0], 4)
    found = step("c51", backend, table, table, THREE_ATOMS, reward=0, discount=0)
    assert_allclose(np.hstack(found), [2000, 0, 0, 0, 1, -1, 0, 2000])


@pytest.mark.parametrize(
    ("atoms", "landing", "atom"),
    [
        ([-1, 0, 1], 0, 1),
        ([-1, 0, 1], 5, 2),
        ([-1, 0, 1], -1, 0),
        ([0, 1], 1, 1),
        (np.linspace(0, 100, 100), 100, 99),
    ],
)
def test_the_projection_keeps_mass_that_lands_on_an_atom_or_beyond_the_ends(
    backend, atoms, landing, atom
):
    spec = Spec((1, len(atoms)))
    projection = Function(
        backend, lambda z, p: onto_atoms(z, p, np.array(atoms)), {"z": spec, "p": spec}
    )
    found = projection(z=np.full(spec.shape, landing), p=np.full(spec.shape, 1 / len(atoms)))
    assert_allclose(found[0], np.eye(len(atoms))[atom], atol=1e-5)


def test_the_projection_keeps_total_mass_and_the_clipped_mean(backend):
    rng, atoms, spec = np.random.default_rng(0), np.linspace(-10, 10, 51), Spec((20, 51))
    z, p = rng.uniform(-15, 15, spec.shape), rng.dirichlet(np.ones(51), 20)
    found = Function(backend, lambda z, p: onto_atoms(z, p, atoms), {"z": spec, "p": spec})(
        z=z, p=p
    )
    assert found.min() >= 0
    assert_allclose(found.sum(axis=1), 1, atol=1e-6)
    assert_allclose(found @ atoms, (z.clip(-10, 10) * p).sum(axis=1), atol=1e-5)


def test_qr_dqn_pushes_the_upper_quantile_up_three_times_as_hard(backend):
    online = [[[DECOY, DECOY], [0, 0]], np.zeros((2, 2))]
    target = [np.full((2, 2), DECOY), [[1, 1], [-9, 5]]]
    found = step("qr_dqn", backend, online, target, {"num_quantiles": 2, "kappa": 1}, reward=0.5)
    assert_allclose(np.hstack(found), [0.5, 0, 0, -0.25, -0.75, 0.5])


def test_the_quantile_loss_of_unequal_sizes_matches_a_plain_loop(backend):
    rng, kappa = np.random.default_rng(0), 0.7
    predicted, targets = (rng.standard_normal((3, n)).astype(np.float32) for n in (5, 7))
    fractions = rng.random((3, 5))
    expected, expected_gradient = np.zeros(3), np.zeros((3, 5))
    for b, i, j in np.ndindex(3, 5, 7):
        u = targets[b, j] - predicted[b, i]
        weight = abs(fractions[b, i] - (u < 0)) / kappa / 7
        expected[b] += weight * (u * u / 2 if abs(u) <= kappa else kappa * (abs(u) - kappa / 2))
        expected_gradient[b, i] -= weight * np.clip(u, -kappa, kappa)

    def loss(predicted, targets):
        return quantile_loss(predicted, ops.constant(fractions), targets, kappa)

    value, gradients = value_and_gradients(backend, loss, predicted, targets, weighted=False)
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(gradients[0], expected_gradient, atol=1e-6)
    assert not gradients[1].any()


def test_iqn_weights_each_quantile_by_the_fraction_that_produced_it(backend, monkeypatch):
    fractions = iter([[[0.25, 1.0]], [[0.0, 0.5, 1.0]]])
    sizes = {"num_quantiles": 2, "num_target_quantiles": 3, "num_acting_quantiles": 4}
    draw = ops.uniform
    monkeypatch.setattr(
        ops,
        "uniform",
        lambda shape: draw(shape) if shape[1] == 4 else ops.constant(next(fractions)),
    )
    agent = find("iqn")(
        "Chain-v0", backend=backend, hidden=(), batch_size=1, embedding_size=2, kappa=1, **sizes
    )
    # Quantile t of action a in state s is table[s, a] * (1 - cos(pi t)).
    table = np.array([[DECOY, 1], [2, -DECOY], [0, 0]])
    state = {name: np.zeros_like(x) for name, x in agent.q.state().items()}
    state |= {"embedding/weight": np.array([[1] * 3, [-1] * 3]), "output/weight": table}
    agent.q.load_state(state)
    agent.target.load_state(state)
    legal = [[True, True]]
    batch = {"obs": [[1, 0, 0]], "next_obs": [[0, 1, 0]], "mask": legal, "next_mask": legal}
    batch |= {"action": [1], "reward": [3], "discount": [0.5], "weight": [1]}
    # The targets are 3, 4 and 5, at least kappa above both predictions.
    shape = np.array([1 - np.sqrt(0.5), 2])
    assert agent.update(batch, lr=0)["loss"] == pytest.approx((4 - shape - 0.5) @ [0.25, 1])
    gradient = agent.update.gradients()["q_func/output/weight"]
    assert_allclose(gradient, [[0, -shape @ [0.25, 1]], [0, 0], [0, 0]], atol=1e-6)


def test_lookahead_regresses_the_chosen_action(backend):
    agent = find("lookahead")("Chain-v0", backend=backend, hidden=(), batch_size=2)
    table = np.array([[DECOY, 3], [1, DECOY], [0, 0]])
    agent.q.load_state({"output/weight": table, "output/bias": np.zeros(2)})
    loss = agent.update({"obs": np.eye(3)[:2], "action": [1, 0], "reward": [1, 5]}, lr=0)["loss"]
    assert loss == (2**2 + 4**2) / 2
    assert_array_equal(agent.update.gradients()["q_func/output/weight"], [[0, 2], [-4, 0], [0, 0]])
