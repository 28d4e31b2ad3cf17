"""MultiDiscrete, MultiBinary, Dict and Tuple actions."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from scipy.special import softmax
from user_envs import Coin, quick, trained

import twinrl as package
from twinrl.algorithms import find
from twinrl.backends import Function, Spec
from twinrl.common.commands.parity import compare_steps
from twinrl.common.core.actions import read_actions
from twinrl.common.nets.distributions import Joint
from twinrl.errors import UsageError

MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    rest=spaces.Tuple([spaces.Box(10, 20, (1,)), spaces.MultiBinary(2)]),
)
#: Each space, with the best action for heads and for tails.
GOALS = {
    "multi-discrete": (spaces.MultiDiscrete([2, 3], start=[5, -1]), [[5, 1], [6, -1]]),
    "multi-binary": (spaces.MultiBinary([1, 2]), [[[0, 1]], [[1, 1]]]),
    "integers": (spaces.Box(-1, 1, (2,), np.int32), [[-1, 1], [0, 0]]),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), [(0, 2), (1, 0)]),
    "mixed": (MIXED, [{"gear": -1, "rest": ([13], [0, 1])}, {"gear": 1, "rest": ([17], [1, 1])}]),
    "boxes": (
        spaces.Dict(a=spaces.Box(0, 10, (1,)), b=spaces.Box(-10, 0, ())),
        [{"a": [3], "b": -7}, {"a": [7], "b": -3}],
    ),
}


class Goal(Coin):
    def __init__(self, goal):
        self.action_space, self.best = GOALS[goal]

    def miss(self, action, side):
        given, best = (spaces.flatten(self.action_space, x) for x in (action, self.best[side]))
        return np.abs(given.astype(float) - best)

    def pay(self, action):
        assert action in self.action_space
        return -self.miss(action, self.side).sum() / 4


Q_GOALS = ["multi-discrete", "multi-binary", "integers", "tuple"]
CASES = [("ppo", goal) for goal in GOALS] + [("dqn", goal) for goal in Q_GOALS]
CASES += [("a2c", "mixed"), ("pqn", "multi-discrete"), ("td3", "boxes")]


@pytest.mark.parametrize(
    ("name", "goal", "backend_name"),
    [(*case, "torch") for case in CASES]
    + [pytest.param("ppo", "mixed", "nnabla", marks=pytest.mark.nnabla)],
)
def test_the_best_action_is_learnt(name, goal, backend_name):
    settings = {"gamma": 0, "lr": 0.01, "backend": backend_name}
    if name in ("dqn", "td3"):
        steps, own = 900, {"n_step": 1, "update_start": 200, "update_interval": 2}
    else:
        steps, own = 4000, {"rollout_steps": 64, "batch_size": 64}
    agent = trained(name, lambda: Goal(goal), steps, **settings | own)
    for side, obs in enumerate(np.eye(2)):
        assert agent.act(obs) in GOALS[goal][0]
        assert Goal(goal).miss(agent.act(obs), side).max() < 1


def test_a_joint_distribution_agrees_with_scipy(backend):
    rng = np.random.default_rng(0)
    outputs, log_std = rng.normal(size=(2, 8)), np.array([[-0.5]])
    mask = np.ones((2, 8), bool)
    mask[1, 4] = False
    actions = np.array([[0, 1, 2, 0.3], [1, 0, 1, -2]])

    def function(outputs, mask, action, log_std):
        joint = Joint(outputs, mask, [2, 2, 3], log_std)
        return {"log_prob": joint.log_prob(action), "entropy": joint.entropy()}

    given = {"outputs": outputs, "mask": mask, "action": actions, "log_std": log_std}
    specs = {k: Spec(x.shape, "bool" if k == "mask" else "float32") for k, x in given.items()}
    found = Function(backend, function, specs)(**given)
    for row, action in enumerate(actions):
        logits = np.split(np.where(mask[row], outputs[row], -np.inf)[:7], [2, 4])
        choices, normal = list(map(softmax, logits)), stats.norm(outputs[row, 7], np.exp(-0.5))
        log_prob = sum(np.log(p[int(a)]) for p, a in zip(choices, action, strict=False))
        assert_allclose(found["log_prob"][row], log_prob + normal.logpdf(action[3]), rtol=1e-5)
        entropy = sum(map(stats.entropy, choices)) + normal.entropy()
        assert_allclose(found["entropy"][row], entropy, rtol=1e-5)


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 1, 1, 0, 1],
        {"gear": [0, 1, 1], "rest": (None, [[1, 1], [0, 1]])},
        {"gear": np.array([False, True, True]), "rest": [None, (np.int8([1, 1]), [0, 1])]},
        {"gear": [0, 1, 1], "rest": (None, [[0, 0], [0, 1]])},
    ],
)
def test_a_mask_is_flat_or_nested_and_a_choice_without_options_is_free(mask):
    assert read_actions(MIXED).legal(mask).tolist() == [0, 1, 1, 1, 1, 0, 1, 1]


def test_a_mask_with_one_flag_for_a_switch_is_refused():
    with pytest.raises(UsageError, match=r"needs 6 flags.* two for a binary one"):
        read_actions(spaces.MultiBinary(3)).legal([1, 0, 1])


class Guarded(Goal):
    """Forbids what would be best for the second choice."""

    def action_masks(self):
        return np.ones(2), np.arange(-1, 2) != self.best[self.side][1]

    def pay(self, action):
        assert action[1] != self.best[self.side][1], "illegal action"
        return super().pay(action)


def guarded():
    return Guarded("multi-discrete")


@pytest.mark.parametrize("name", ["dqn", "a2c", "ppo"])
def test_masks_are_obeyed_and_a_run_resumes_exactly(name, backend_name):
    settings = {"num_envs": 3, "backend": backend_name, "evaluate_interval": 50}
    trained(name, guarded, 107, "run", **settings)
    resumed = package.resume("run", env=guarded, final_step=200, quiet=True)
    assert_equal(resumed.state(), trained(name, guarded, 200, **settings).state())


@pytest.mark.nnabla
@pytest.mark.parametrize("lowering", ["nnabla-blas", "nnabla-stock"])
@pytest.mark.parametrize(("name", "goal"), [("ppo", "mixed"), ("a2c", "multi-binary")])
def test_parity(name, goal, make_backend, lowering):
    backends = make_backend("torch"), make_backend(lowering)
    assert not compare_steps(find(name), {"env": lambda: Goal(goal)}, backends, 10).failures


@pytest.mark.nnabla
def test_an_export_has_the_logits_and_then_the_continuous_parts(exported_outputs):
    agent, obs = trained("ppo", Goal("mixed"), 64, lr=0.05), np.eye(2, dtype=np.float32)
    for file_format in ("onnx", "nnp"):
        agent.export(f"policy.{file_format}", file_format)
    for whole, _ in exported_outputs(obs, "policy.onnx", "policy.nnp"):
        *logits, number = np.split(np.array(whole), [3, 5, 7], axis=1)
        for own, expected in zip(logits, agent.action_probabilities(obs), strict=True):
            assert_allclose(softmax(own, axis=1), expected, rtol=1e-4)
        assert_allclose(number, agent.act(obs)["rest"][0], rtol=1e-5)


def test_a_batch_of_actions_is_what_a_vector_environment_takes():
    envs = gym.vector.SyncVectorEnv([lambda: Goal("mixed")] * 3)
    agent = trained("ppo", envs, 40)
    assert agent.act(envs.reset()[0], sample=True) in envs.action_space


def test_a_q_learners_actions_count_with_the_last_choice_fastest():
    actions = quick("dqn", guarded).env_spec.actions
    assert_equal(actions.decode(np.arange(6)), list(itertools.product([5, 6], [-1, 0, 1])))
    assert actions.legal([1, 1, 0, 1, 1]).tolist() == actions.legal([0, 1, 1] * 2).tolist()


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("dqn", spaces.MultiBinary(13), "8,192 combinations.* at most 4,096. Use ppo"),
        ("dqn", spaces.MultiDiscrete([1000] * 30), "at most 4,096"),
        ("dqn", MIXED, "all discrete or all continuous. Use ppo or a2c"),
        ("td3", spaces.MultiBinary(2), "needs continuous actions"),
        ("ppo", spaces.Box(0, 10**6, (1,), np.int64), "at most 1,024 integers"),
        ("ppo", spaces.Dict(say=spaces.Text(3)), "Text.* is not supported"),
    ],
)
def test_other_spaces_are_refused(name, space, message):
    env = Coin()
    env.action_space = space
    with pytest.raises(UsageError, match=message):
        quick(name, env)


class AboveFive(Coin):
    action_space = spaces.Box(5, np.inf, (1,))

    def pay(self, action):
        return -abs(action[0] - (5.5, 9)[self.side])


def test_an_action_with_one_bound_is_learnt(backend_name):
    settings = {"gamma": 0, "lr": 0.01, "rollout_steps": 128, "batch_size": 64}
    agent = trained("ppo", AboveFive, 6000, backend=backend_name, **settings)
    assert_allclose(agent.act(np.eye(2)), [[5.5], [9]], atol=0.4)


def test_weights_from_before_that_shift_act_as_they_did():
    old = trained("ppo", AboveFive, 1, space_encoding=1)
    old.save("old.safetensors")
    new = quick("ppo", AboveFive)
    assert new.act([0, 1]) == pytest.approx(7, abs=0.1)
    new.load("old.safetensors")
    assert new.act([0, 1]) == old.act([0, 1]) == 5
