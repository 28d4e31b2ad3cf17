from stopwatch import WORK, Stopwatch

from twinrl.algorithms import find

# Stable-Baselines3's defaults, where they are not those of twinrl's presets.
PPO = {
    "num_envs": 1,
    "rollout_steps": 2048,
    "batch_size": 64,
    "epochs": 10,
    "lr": 3e-4,
    "gamma": 0.99,
    "entropy_weight": 0,
    "normalize_obs": False,
    "normalize_rewards": False,
}
SAC = {"preset": "mujoco", "update_start": 100}


def dqn():
    shared = ("batch_size", "buffer_size", "update_start", "update_interval", "optimizer", "lr")
    return {name: getattr(WORK, name) for name in (*shared, "target_update_interval")} | {
        "optimizer_eps": WORK.eps,
        "epsilon": WORK.epsilon,
        "epsilon_schedule": "constant",
        "n_step": 1,
        "huber_delta": 1,
        "clip_norm": 10,
        "clip_mode": "global",
    }


settings = dqn() if WORK.algorithm == "dqn" else {"ppo": PPO, "sac": SAC}[WORK.algorithm]
settings |= {"final_step": 10**9, "final_lr_scale": 1, "evaluate_interval": 0}
agent = find(WORK.algorithm)(WORK.env, threads=WORK.threads, gpu=WORK.gpu, **WORK.way, **settings)
tick = Stopwatch(label=f"twinrl {agent.backend.name} {agent.backend.precision}")
for event in agent.loop.run():
    tick(event.step)
