import ale_py  # noqa: F401  Registers the games.
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from stopwatch import ON_ATARI, WORK, Stopwatch


def policy_and_env(count):
    if ON_ATARI:
        return "CnnPolicy", VecFrameStack(make_atari_env(WORK.env, count, seed=0), 4)
    return "MlpPolicy", make_vec_env(WORK.env, count)


def dqn(**common):
    rmsprop = {
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": WORK.decay, "eps": WORK.eps},
    }
    return DQN(
        *policy_and_env(1),
        batch_size=WORK.batch_size,
        buffer_size=WORK.buffer_size,
        learning_starts=WORK.update_start,
        train_freq=WORK.update_interval,
        target_update_interval=WORK.target_update_interval,
        learning_rate=WORK.lr,
        exploration_initial_eps=WORK.epsilon,
        exploration_final_eps=WORK.epsilon,
        policy_kwargs=rmsprop if WORK.optimizer == "rmsprop" else {},
        **common,
    )


def ppo(**common):
    return PPO(
        *policy_and_env(WORK.num_envs),
        n_steps=WORK.update_interval // WORK.num_envs,
        batch_size=WORK.batch_size,
        n_epochs=WORK.epochs,
        **common,
    )


def sac(**common):
    return SAC(
        *policy_and_env(1),
        batch_size=WORK.batch_size,
        learning_starts=WORK.update_start,
        policy_kwargs={"net_arch": WORK.hidden},
        **common,
    )


torch.set_num_threads(WORK.threads)
common = {"device": "cuda" if WORK.gpu else "cpu", "seed": 0}
model = {"dqn": dqn, "ppo": ppo, "sac": sac}[WORK.algorithm](**common)
tick = Stopwatch("Stable-Baselines3")
model.learn(10**9, callback=lambda *_: tick(model.num_timesteps))
