import ale_py  # noqa: F401  Registers the games.
import gymnasium as gym
import nnabla.solvers
from nnabla_rl.algorithms import DQN, DQNConfig
from nnabla_rl.builders import SolverBuilder
from nnabla_rl.environments.wrappers import Gymnasium2GymWrapper
from nnabla_rl.hook import Hook
from stopwatch import WORK, Stopwatch


class Solver(SolverBuilder):
    def build_solver(self, *_, **__):
        return nnabla.solvers.RMSprop(WORK.lr, WORK.decay, WORK.eps)


class Tick(Hook):
    def __init__(self):
        super().__init__(timing=1)
        self.tick = Stopwatch("nnabla-rl")

    def on_hook_called(self, algorithm):
        self.tick(algorithm.iteration_num)


# nnabla-rl's own Atari builder does not run on current Gymnasium.
frames = gym.wrappers.AtariPreprocessing(gym.make(WORK.env), scale_obs=True)
frames = gym.wrappers.TransformAction(frames, lambda action: action.item(), None)
env = Gymnasium2GymWrapper(gym.wrappers.FrameStackObservation(frames, 4))
config = DQNConfig(
    batch_size=WORK.batch_size,
    replay_buffer_size=WORK.buffer_size,
    start_timesteps=WORK.update_start,
    learner_update_frequency=WORK.update_interval,
    target_update_frequency=WORK.target_update_interval // WORK.update_interval,
    initial_epsilon=WORK.epsilon,
    final_epsilon=WORK.epsilon,
)
agent = DQN(env, config, q_solver_builder=Solver())
agent.set_hooks([Tick()])
agent.train(env, total_iterations=10**9)
