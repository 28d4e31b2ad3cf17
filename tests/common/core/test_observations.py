import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toy_envs import SPACES, image

from twinrl.algorithms.dqn import DQN
from twinrl.common.core.observations import Observations
from twinrl.errors import UsageError

REFUSED = ["text", "sequence"]


@pytest.mark.parametrize("space", [name for name in SPACES if name not in REFUSED])
def test_every_supported_space_is_learnt(space):
    agent = DQN(
        "Signal-v0",
        env_kwargs={"space": space},
        update_start=16,
        update_interval=1,
        batch_size=16,
        buffer_size=200,
        lr=1e-3,
        threads=1,
        evaluate_interval=0,
    )
    # The large images are slow to update on, and are learnt within 30 steps.
    agent.train(50 if space.startswith("channels") else 150, quiet=True)
    signals = agent.make_env().unwrapped.signals
    assert [agent.act(signal) for signal in signals] == [5, 6]
    assert agent.act(signals).tolist() == [5, 6]


@pytest.mark.parametrize("space", REFUSED)
def test_other_spaces_are_refused_with_a_remedy(space):
    with pytest.raises(UsageError, match=rf"(?i){space}.*Wrap the environment"):
        DQN("Signal-v0", env_kwargs={"space": space})


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((10, 10, 4), 2), ((8, 8, 20), 2), ((9, 7, 3), 2), ((20, 8, 8), 0), ((3, 9, 7), 0)],
)
def test_channels_move_to_the_front_and_pixels_stay_bytes(shape, axis):
    space = image(*shape)
    obs = space.sample()
    assert_array_equal(Observations(space).encode(obs), np.moveaxis(obs, axis, 0), strict=True)


def test_bytes_inside_a_dict_are_scaled():
    obs = {"inner": {"flag": np.array([0, 1])}, "view": np.full((4, 4), 51, np.uint8)}
    assert_allclose(sorted(Observations(SPACES["dict"]).encode(obs)), [0] + [0.2] * 16 + [1])


def test_an_observation_of_the_wrong_shape_is_named():
    with pytest.raises(UsageError, match=r"shape \(3,\)"):
        DQN("CartPole-v1").act([0, 0, 0])
