"""Importing this registers twinrl's own environments with Gymnasium."""

import gymnasium as gym

gym.register("twinrl/2048-v0", "twinrl.common.envs.game2048:Game2048")
