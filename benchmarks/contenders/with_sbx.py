import os

from stopwatch import WORK, Stopwatch

# JAX has no setting for its threads. It starts one for each core that it may use.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: WORK.threads])
os.environ["JAX_PLATFORMS"] = "cpu"

from sbx import SAC  # noqa: E402

# Its other defaults are those of Stable-Baselines3: two critics, and every update at every step.
model = SAC(
    "MlpPolicy",
    WORK.env,
    batch_size=WORK.batch_size,
    learning_starts=WORK.update_start,
    policy_kwargs={"net_arch": WORK.hidden},
    device="cpu",
    seed=0,
)
tick = Stopwatch("SBX")
model.learn(10**9, callback=lambda *_: tick(model.num_timesteps))
