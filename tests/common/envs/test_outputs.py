"""Whatever an environment may not return gets one clear error, and the work is saved."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal
from user_envs import Coin, Faulty, quick, trained

import twinrl as package
from twinrl.common.runs.checkpoint import load_checkpoint
from twinrl.errors import NonFiniteError, UsageError

VECTOR = Coin.observation_space
BYTES = spaces.Box(0, 255, (2,), np.uint8)
PAIR = spaces.Dict(a=VECTOR, b=spaces.Discrete(4))


def giving(position, value):
    return lambda *result: (*result[:position], value, *result[position + 1 :])


FAULTS = [
    (spaces.MultiDiscrete([3, 3]), giving(0, [3, 0]), r"holds \[3, 0\], which is outside Multi"),
    (spaces.Discrete(4), giving(0, -1), r"holds -1, which is outside Discrete\(4\)"),
    (spaces.Discrete(4), giving(0, 4), r"holds 4, which is outside Discrete\(4\)"),
    (spaces.Discrete(4), giving(0, 1.5), "holds 1.5, which is outside"),
    (spaces.MultiBinary(2), giving(0, [0, 2]), r"holds \[0, 2\], which is outside"),
    (BYTES, giving(0, np.array([300, 0])), r"holds \[300, 0\], which is outside"),
    (BYTES, giving(0, np.array([0.5, 0])), r"holds \[0.5, 0.0\], which is outside"),
    (BYTES, giving(0, np.array([np.nan, 0])), "holds nan"),
    (VECTOR, giving(0, "heads"), "an observation is 'heads', but Box.* holds numbers"),
    (VECTOR, giving(0, np.array(["0", "1"])), "holds numbers"),
    (VECTOR, giving(0, [None, 1]), r"is \[None, 1\]"),
    (VECTOR, giving(0, [[1], [1, 2]]), "holds numbers"),
    (VECTOR, giving(0, np.zeros(3)), r"has shape \(3,\)"),
    (VECTOR, giving(0, np.array([1j, 0])), "holds numbers"),
    (PAIR, giving(0, {"a": [0, 0]}), "lacks the key 'b'"),
    (PAIR, giving(0, {"a": [0, 0], "b": 0, "c": 0}), "has the key 'c'"),
    (PAIR, giving(0, {"a": [0, 0], "b": 9}), r"an observation\['b'\] holds 9"),
    (PAIR, giving(0, [0, 0, 0]), "its space is a Dict"),
    (spaces.Tuple([VECTOR, VECTOR]), giving(0, ([0, 0],)), "its space is a Tuple of 2"),
    (VECTOR, giving(1, None), "a reward is None, but it must be one number"),
    (VECTOR, giving(1, np.array([1.0, 2])), r"a reward is \[1.0, 2.0\].*weigh several"),
    (VECTOR, giving(1, "1"), "a reward is '1'"),
    (VECTOR, giving(1, np.inf), "a reward is inf"),
    (VECTOR, giving(2, "False"), "terminated is 'False', but it must be True or False"),
    (VECTOR, giving(2, np.array([True, False])), "terminated is"),
    (VECTOR, giving(3, {}), "truncated is {}"),
    (VECTOR, giving(4, None), "returned None as its info"),
    (VECTOR, giving(4, {"action_mask": [1, 1, 1]}), "the action mask has shape"),
    (VECTOR, giving(4, {"action_mask": [0, -np.inf]}), "it must hold 1 or True"),
    (VECTOR, lambda *result: result[:4], "step returned 4 values.*old Gym"),
    (VECTOR, lambda *result: None, "step returned None"),
]


#: Before any step there is least to save. These are found at different points of the step.
FIRST_FAULTS = [
    (VECTOR, giving(0, np.array([np.nan, 0])), "an observation holds nan"),
    (VECTOR, giving(1, np.inf), "a reward is inf"),
    (VECTOR, lambda *result: None, "step returned None"),
]


@pytest.mark.parametrize(
    ("space", "fault", "message", "at"),
    [*((*x, 43) for x in FAULTS), *((*x, 1) for x in FIRST_FAULTS)],
)
def test_a_bad_step_is_named_and_all_before_it_is_saved(space, fault, message, at):
    with pytest.raises((UsageError, NonFiniteError), match=message) as raised:
        trained("dqn", Faulty(fault, at, space), 99, "run")
    said = str(raised.value)
    assert said.startswith(f"training stopped at step {at}: ")
    assert (said.endswith("(environment: <Faulty>)"), "\n" in said) == (True, False)
    assert load_checkpoint(Path("run/checkpoint"))["step"] == at - 1
    assert said in Path("run/error.txt").read_text()


@pytest.mark.parametrize(
    ("space", "fault"),
    [
        (VECTOR, giving(0, np.array([1.01, -0.01]))),
        (VECTOR, giving(0, [True, 0])),
        (BYTES, giving(0, np.array([3.0, 255]))),
        (PAIR, giving(0, {"a": [[0, 0]], "b": np.array([2])})),
        (VECTOR, giving(1, np.array([1.0]))),
        (VECTOR, giving(1, True)),
        (VECTOR, giving(2, 1)),
        (VECTOR, lambda *result: list(result)),
    ],
)
def test_what_has_only_one_meaning_trains(space, fault):
    assert trained("dqn", Faulty(fault, 3, space), 9).step == 9


def test_a_wrapper_that_trips_over_old_gyms_step_does_not_hide_the_cause():
    env = gym.wrappers.TimeLimit(Faulty(lambda *result: result[:4], 2), 9)
    with pytest.raises(UsageError, match=r"step 2: step did not return \(observation, reward"):
        trained("dqn", env, 9)


@pytest.mark.parametrize(
    ("reset", "message"),
    [
        (lambda: None, "reset must take seed="),
        (lambda seed: np.zeros(2), r"reset returned \[0.0, 0.0\], not \(observation, info\)"),
        (lambda seed: (np.zeros(5), {}), r"has shape \(5,\)"),
    ],
)
def test_a_bad_first_reset_is_refused_at_once(reset, message):
    env = type("Old", (Coin,), {"reset": staticmethod(reset)})()
    reset.__qualname__ = "Old.reset"
    with pytest.raises(UsageError, match=f"at the first reset: .*{message}.*environment: <Old>"):
        quick("dqn", env)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda obs, info: obs, r"reset returned \[.*\], not \(observation, info\)"),
        (lambda obs, info: (obs, info, 0), "reset returned 3 values"),
        (lambda obs, info: (obs, None), "reset returned None as its info"),
        (lambda obs, info: (obs * np.nan, info), "an observation holds nan"),
    ],
)
def test_a_bad_later_reset_is_named_by_the_step_before_it(change, message):
    class Tiring(Coin):
        def reset(self, **arguments):
            has_played = getattr(self, "t", 0) > 0
            result = super().reset(**arguments)
            return change(*result) if has_played else result

    with pytest.raises((UsageError, NonFiniteError), match=f"step 5: .*{message}"):
        trained("dqn", Tiring, 9)


class Flaky(Coin):
    """Fails once, the ninth time that any copy comes to the place that is `broken`."""

    broken, arrivals = None, 0

    def fails(self, place):
        Flaky.arrivals += Flaky.broken == place
        return Flaky.broken == place and Flaky.arrivals == 9

    def reset(self, **arguments):
        obs, info = super().reset(**arguments)
        return (None if self.fails("reset") else obs), info

    def pay(self, action):
        if self.t == 3 and self.fails("raise"):
            raise ConnectionError("the simulator has gone")
        return np.nan if self.t == 3 and self.fails("nan") else super().pay(action)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("how", ["raise", "nan", "reset"])
def test_after_a_failure_in_mid_round_the_run_goes_on_as_if_there_had_been_none(name, how, caplog):
    unbroken = trained(name, Flaky, 120, num_envs=4)
    agent = quick(name, Flaky, num_envs=4)
    Flaky.broken, Flaky.arrivals = how, 0
    with pytest.raises((ConnectionError, NonFiniteError, UsageError)):
        agent.train(120, logdir="run", quiet=True)
    Flaky.broken = None
    assert 0 < agent.step < 120
    agent.train(120, quiet=True)
    assert_equal(agent.state(), unbroken.state())
    assert_equal(package.resume("run", env=Flaky, quiet=True).state(), unbroken.state())
    assert "not an exact" not in caplog.text


def test_a_bad_step_in_an_evaluation_is_named_and_the_work_is_saved():
    message = r"step 30: a reward is None.*<Faulty>, evaluation step 7"
    with pytest.raises(UsageError, match=message):
        trained("dqn", Coin, 99, "run", eval_env=Faulty(giving(1, None), 7), evaluate_interval=30)
    assert load_checkpoint(Path("run/checkpoint"))["step"] == 30
