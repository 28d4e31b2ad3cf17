import itertools
import os

import gymnasium as gym
from stopwatch import WORK, Stopwatch

os.environ["MKL_NUM_THREADS"] = str(WORK.threads)
# Without MKL it would carry on, several times slower.
os.environ["RL_TOOLS_FORCE_MKL"] = "1"

from rltools import SAC


def make_env():
    env = gym.wrappers.RescaleAction(gym.make(WORK.env), -1, 1)
    env.reset(seed=0)
    return env


width, layers = WORK.hidden[0], len(WORK.hidden) + 1
sac = SAC(
    make_env,
    enable_evaluation=False,
    # It keeps one compiled module for each name.
    interface_name=f"width_{width}",
    ACTOR_BATCH_SIZE=WORK.batch_size,
    CRITIC_BATCH_SIZE=WORK.batch_size,
    ACTOR_HIDDEN_DIM=width,
    CRITIC_HIDDEN_DIM=width,
    ACTOR_NUM_LAYERS=layers,
    CRITIC_NUM_LAYERS=layers,
    N_WARMUP_STEPS=WORK.update_start,
    STEP_LIMIT=10**9,
    REPLAY_BUFFER_CAP=10**6,
    ALPHA=1.0,
    OPTIMIZER_ALPHA=3e-4,
)
state, tick = sac.State(0), Stopwatch("RLtools with MKL")
for step in itertools.count(1):
    state.step()
    tick(step)
