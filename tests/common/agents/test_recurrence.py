"""Recurrent policies in training: the state that is carried, what is learnt from, and resumes."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from memory_envs import SMALL, Errand, errands, small, trained
from numpy.testing import assert_allclose, assert_equal
from recorded import heeded
from step_rows import rows_of
from torch import nn

import twinrl
from twinrl import kit
from twinrl.algorithms import find
from twinrl.algorithms.ppo import PPO
from twinrl.backends.lockstep import TOLERANCE, relative_difference
from twinrl.backends.network import Network, named_weights
from twinrl.common.commands.parity import compare_steps
from twinrl.common.core.settings import flag
from twinrl.errors import UsageError

RAW = {"normalize_obs": False, "normalize_rewards": False}
CAMERA = {"env_kwargs": {"camera": True, "actions": "composite"}}
#: Between them, these have both cells and every kind of observation, action and network.
VARIANTS = {
    "ppo with a camera": ("ppo", CAMERA),
    "continuous a2c": ("a2c", {"recurrent": "gru", "env_kwargs": {"actions": "continuous"}}),
    "pqn on its own network": ("pqn", {"network": "toy_envs:one_layer", "dueling": True}),
}
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS.values(), ids=VARIANTS)


def watched(agent):
    """Return a list that gets each step that the learner is given, with its state."""
    seen, add = [], agent.learner.add

    def note(steps):
        seen.extend(zip(rows_of(steps), steps.extras["state"], strict=True))
        add(steps)

    agent.learner.add = note
    return seen


def stepped(agent, seen):
    """Go through the steps as a user would. Yield each with the state before it, and after it."""
    states = {}
    for step, _ in seen:
        if step.first:
            states[step.env] = agent.actor_state()
        before = copy.deepcopy(states[step.env])
        agent.act(step.obs, step.mask, state=states[step.env])
        yield step, before, states[step.env]


def assert_states_are_those_of_their_episodes(agent, seen):
    assert sum(step.first for step, _ in seen) > agent.config.num_envs
    for (_, carried), (step, before, _) in zip(seen, stepped(agent, seen), strict=True):
        assert carried.any() != step.first
        assert_allclose(carried, before.array[0], atol=1e-5)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_each_step_comes_with_the_state_of_its_own_episode(mode):
    # Logs cut rounds in two, and random actions need no values but must still move the state.
    env = errands(mode) if mode else Errand
    agent = small("pqn", env, rollout_steps=99, log_interval=7, **RAW)
    seen = watched(agent)
    agent.train(60, quiet=True)
    assert_states_are_those_of_their_episodes(agent, seen)


def test_an_episode_that_an_evaluation_cuts_short_leaves_no_state_behind():
    # The evaluations borrow the vector environment, which cannot be put back.
    evaluated = {"evaluate_interval": 10, "evaluate_episodes": 1}
    agent = small("ppo", errands(AutoresetMode.SAME_STEP), rollout_steps=99, **evaluated)
    seen = watched(agent)
    agent.train(60, quiet=True)
    assert sum(step.first for step, _ in seen) > sum(step.last for step, _ in seen) + 3
    assert_states_are_those_of_their_episodes(agent, seen)


def test_nor_does_one_that_the_user_cuts_short():
    env = Errand()
    agent = small("ppo", env, num_envs=1)
    seen = watched(agent)
    agent.train(1, quiet=True)
    env.reset(seed=5)
    agent.train(2, quiet=True)
    assert [(step.first, state.any()) for step, state in seen] == [(True, False)] * 2


def test_a_lost_life_keeps_the_state():
    game = {"num_envs": 1, "rollout_steps": 99, "convs": (2, 8, 8), "preprocess": "small"}
    agent = small("ppo", "ALE/Breakout-v5", **game)
    seen = watched(agent)
    agent.train(70, quiet=True)
    assert any(step.terminal and not step.last for step, _ in seen[:-1])
    assert all(state.any() for _, state in seen[1:])


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize(("name", "one_step"), [("ppo", "gae_lambda"), ("pqn", "q_lambda")])
def test_a_target_sees_the_next_observation_with_the_state_of_its_episode(name, one_step, mode):
    settings = {one_step: 0, "gamma": 0.5, "rollout_steps": 45, "normalize_rewards": False}
    agent = small(name, errands(mode) if mode else Errand, **settings)
    seen, columns = watched(agent), {}
    agent.learner._batches = lambda whole: columns.update(target=whole["target"]) or ()
    while not columns:
        agent.train(agent.step + 1, quiet=True)
    assert any(step.last and not step.terminal for step, _ in seen[:-3])
    expected = [
        step.reward
        + 0.5 * (not step.terminal) * agent.state_values(step.next_obs, step.next_mask, state=after)
        for step, _, after in stepped(agent, seen)
    ]
    assert_allclose(columns["target"], expected, atol=1e-5)


@pytest.mark.parametrize("sizes", [{}, {"batch_size": 21}, {"sequence_length": 7}])
def test_a_loss_gets_only_real_steps_with_the_values_that_stepping_gives(backend_name, sizes):
    class Frozen(PPO):
        def loss(self, batch):
            # An advantage is the target less the value that came from stepping.
            kit.log_metric(
                "value_gap", abs(self.value(batch.obs) - (batch.target - batch.advantage))
            )
            log_prob = self.distribution(batch.obs, batch.mask).log_prob(batch.action)
            kit.log_metric("policy_gap", abs(log_prob - batch.old_log_prob))
            return super().loss(batch)

    # These environments sit rounds out, and so have unequal numbers of steps.
    settings = {"lr": 1e-30, "normalize_advantages": False, "log_interval": 100} | sizes
    agent = small(Frozen, errands(AutoresetMode.NEXT_STEP), backend=backend_name, **settings)
    agent.actor.load_state({key: 100 * x for key, x in agent.actor.state().items()})
    (record,) = [x for x in agent.train(100, quiet=True) if "value_gap" in x]
    assert agent.update.count >= 5
    assert record["value_gap"] < 1e-6
    assert record["policy_gap"] < 1e-6


def test_a_pass_has_every_step_and_each_follows_from_the_one_before_or_restarts():
    agent = small("ppo", errands(AutoresetMode.NEXT_STEP), rollout_steps=60)
    seen = watched(agent)
    agent.train(50, quiet=True)
    envs, rows = np.array([step.env for step, _ in seen]), np.arange(50)
    assert len(set(np.bincount(envs))) > 1
    rng = np.random.default_rng(0)
    batches = list(agent.learner.memory.sequence_batches({"obs": rows}, 2, 4, rng))
    taken, restart = (np.reshape([x[key] for x in batches], (-1, 4)) for key in ("obs", "restart"))
    assert set(taken.flat) == set(rows)
    for before, row, restarts in zip(
        taken[:, :-1].flat, taken[:, 1:].flat, restart[:, 1:].flat, strict=True
    ):
        follows = rows[(envs == envs[row]) & (rows < row)][-1:].tolist() == [before]
        assert restarts == (seen[row][0].first or not follows)


def weights(agent):
    return named_weights(agent.builder.parts.of_type(Network))


def test_a_torch_module_comes_before_the_cell_and_is_trained_with_it():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    agent = small("a2c", network=twinrl.from_torch(module))
    before = agent.builder.recurrence.network.state()
    agent.train(21, quiet=True)
    assert {"module/0/weight", "module/1/running_mean", "lstm/input/weight"} < before.keys()
    assert all(
        (x != before[key]).any() for key, x in agent.builder.recurrence.network.state().items()
    )


@every_variant
@pytest.mark.nnabla
def test_parity(name, settings, make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    settings = heeded(name, SMALL | settings | {"env": Errand})
    comparison = compare_steps(find(name), settings, backends, updates=6)
    assert comparison.updates >= 6
    assert {kind for kind, key in comparison.worst if "/state/weight" in key} >= {"gradient"}
    assert not comparison.failures


@every_variant
def test_a_resumed_run_is_the_unbroken_run(name, settings, backend_name):
    # Step 31 is in the middle of a round, of a rollout and of episodes.
    settings = settings | {"backend": backend_name}
    stopped = trained(name, 31, logdir="run", **settings)
    assert stopped.state()["carry"]["before"].any()
    resumed = twinrl.resume("run", final_step=70, quiet=True, env=Errand)
    assert_equal(resumed.state(), trained(name, 70, **settings).state())


@pytest.mark.nnabla
def test_a_run_goes_on_with_the_other_backend():
    stayed = trained("ppo", 31, logdir="run")
    stayed.train(45, quiet=True)
    switched = twinrl.resume("run", backend="nnabla", final_step=45, quiet=True, env=Errand)
    expected, found = (weights(x) | x.state()["carry"] for x in (stayed, switched))
    assert max(relative_difference(expected[key], found[key]) for key in expected) < TOLERANCE


def test_a_copy_and_workers_give_the_same_run():
    alone = trained("ppo", 31, "CartPole-v1")
    twin = copy.deepcopy(alone)
    for agent in (alone, twin):
        agent.train(70, quiet=True)
    with trained("ppo", 70, "CartPole-v1", workers=2) as spread:
        for other in (twin, spread):
            assert_equal(weights(other), weights(alone))


@pytest.mark.parametrize(
    ("name", "given", "preset", "cell"),
    [
        ("a2c", {}, "vector", None),
        ("a2c", {"recurrent": "gru"}, "recurrent", "gru"),
        ("pqn", {"preset": "recurrent"}, "recurrent", "lstm"),
        ("pqn", {"recurrent": "gru", "preset": "vector"}, "vector", "gru"),
        ("ppo", {"recurrent": "gru", "env": "Pendulum-v1"}, "continuous", "gru"),
    ],
)
def test_the_recurrent_preset_takes_the_place_of_vector_alone(name, given, preset, cell):
    config, _ = find(name).resolve({"env": "CartPole-v1"} | given)
    assert (config.preset, config.recurrent) == (preset, cell)


def test_its_settings_are_not_ignored_in_silence():
    for name in ("recurrent_size", "sequence_length"):
        with pytest.raises(UsageError, match=f"{flag(name)} has no effect without --recurrent"):
            find("ppo")(Errand, **{name: 3})
    with pytest.raises(UsageError, match="dqn has no --recurrent: the agents with memory are"):
        find("dqn")("CartPole-v1", recurrent="lstm")


def test_a_kit_algorithm_learns_to_remember():
    class Plain(kit.PolicyGradientAgent):
        def policy_loss(self, log_prob, old_log_prob, advantage):
            return -log_prob * advantage

    class Delayed(gym.Wrapper):
        """Signal's choice is made a step later, in the dark."""

        def reset(self, **options):
            self.is_late = False
            return self.env.reset(**options)

        def step(self, action):
            if self.is_late:
                return self.env.step(action)
            self.is_late = True
            return np.zeros((), np.float32), 0.0, False, False, {}

    settings = {"env_kwargs": {"space": "scalar"}, "wrapper": Delayed, "batch_size": 21}
    agent = trained(Plain, 900, "Signal-v0", **settings)
    assert agent.evaluate(20).mean_return == 1
