"""--random-shift."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal
from short_runs import PIXELS, short

import twinrl
from twinrl.algorithms import find
from twinrl.common.commands.parity import compare_steps
from twinrl.common.core.observations import Observations
from twinrl.common.learners.preparers import shifted
from twinrl.errors import UsageError

ROWS, COLUMNS = np.indices((6, 7))
#: Each pixel holds its own place.
PICTURE = np.stack([ROWS, COLUMNS], axis=-1).astype(np.uint8)
IMAGE = spaces.Box(0, 255, PICTURE.shape, np.uint8)
MOVES = {
    (down, right): PICTURE[(ROWS - down).clip(0, 5), (COLUMNS - right).clip(0, 6)]
    for down in range(-2, 3)
    for right in range(-2, 3)
}


@pytest.mark.parametrize("time", [(), (3,)])
@pytest.mark.parametrize("in_a_dict", [False, True])
def test_all_of_a_sample_moves_together_by_every_amount_and_nothing_else_changes(in_a_dict, time):
    space = spaces.Dict(dial=spaces.Box(0, 9, (2,)), view=IMAGE) if in_a_dict else IMAGE
    observations = Observations(space, frames=2)

    def encoded(picture):
        frame = observations.encode({"dial": [7, 8], "view": picture} if in_a_dict else picture)
        stack = observations.with_frames(frame[None])[0]
        return np.broadcast_to(stack, (*time, *stack.shape))

    batch = np.array([encoded(PICTURE)] * 400)
    moved = shifted(batch, observations, 2, np.random.default_rng(0))
    assert {x.tobytes() for x in moved} == {encoded(x).tobytes() for x in MOVES.values()}
    assert_equal(batch, np.array([encoded(PICTURE)] * 400))


def test_both_ends_of_a_step_move_apart_and_the_buffer_keeps_its_own():
    agent = find("dqn")(**short("dqn", **PIXELS, random_shift=1, batch_size=64, update_start=99))
    agent.train(quiet=True)
    batch = agent.learner.draw_batch()
    stored = agent.learner.memory.columns.gather(agent.learner.indices)
    stayed = [(batch[x] == stored[x]).all(axis=(1, 2, 3)) for x in ("obs", "next_obs")]
    assert all(0 < x.sum() < 20 for x in stayed)
    assert (stayed[0] != stayed[1]).any()


def settings_of(name):
    kind = {"env_kwargs": {"continuous": True}} if name == "sac" else {}
    return short(name, **PIXELS | kind, random_shift=2)


@pytest.mark.parametrize("name", ["dqn", "r2d2", "ppo", "sac"])
def test_a_resume_is_exact(name):
    whole, part = (find(name)(**settings_of(name)) for _ in range(2))
    whole.train(quiet=True)
    part.train(43, logdir="run", quiet=True)
    assert_equal(twinrl.resume("run", final_step=70, quiet=True).state(), whole.state())


@pytest.mark.nnabla
def test_parity(make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    assert not compare_steps(find("rainbow"), settings_of("rainbow"), backends, 5).failures


@pytest.mark.parametrize(
    ("env", "message"), [("CartPole-v1", "needs images"), ("Painter-v0", "below 6")]
)
def test_it_is_refused_without_images_that_are_large_enough(env, message):
    with pytest.raises(UsageError, match=message):
        find("dqn")(env, random_shift=6)
