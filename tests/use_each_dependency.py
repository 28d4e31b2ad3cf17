"""Short commands that between them use every dependency, for check_install.sh.

They share one process, since importing torch takes longer than most of them.
"""

import importlib.util
import shlex
import shutil
from pathlib import Path

import numpy as np
import torch

import twinrl
from twinrl.algorithms.dqn import DQN
from twinrl.cli.main import main

SHORT = "--final-step 100 --update-start 50 --evaluate-episodes 1 --evaluate-max-steps 20"
PONG = f"--env ALE/Pong-v5 {SHORT} --hidden 128 --batch-size 16 --update-interval 25"


def run(line):
    print(f"twinrl {line}", flush=True)
    main(shlex.split(line))


def run_the_commands():
    for seed in (0, 1):
        run(f"dqn --env CartPole-v1 {SHORT} --seed {seed} --logdir runs/{seed}")
    run("ppo --env Pendulum-v1 --final-step 64 --num-envs 2 --rollout-steps 32 --workers 2")
    run(f"c51 {PONG} --logdir frames")
    run("resume frames --final-step 125")
    run("eval runs/0 --episodes 1 --video episode.mp4")
    run("plot runs/0 runs/1 --output curves.png")
    run("report runs")
    assert set(twinrl.read_runs("runs")["seed"]) == {0, 1}
    Path("log.csv").write_text("x;a\n0,5;1\n1,5;0\n2,5;1\n")
    run("bc --dataset log.csv --obs-columns x --action-columns a --batch-size 2 --final-step 5")
    Path("sweep.toml").write_text('algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = [0]\n')
    run("sweep sweep.toml --dry-run")
    if shutil.which("dot"):
        run("graph dqn --env CartPole-v1 --output graph.svg")
    formats = ["onnx", "h5"]
    if importlib.util.find_spec("nnabla"):
        run("parity dqn --env CartPole-v1 --free-updates 2")
        formats += ["nnp", "nnb"]
    for file_format in formats:
        run(f"export runs/0 --format {file_format} --output policy.{file_format}")
    run("export frames --actions --output frames.onnx")
    run("dqn --env CartPole-v1 --load policy.h5 --final-step 0")


class Features(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8)

    def forward(self, obs):
        rows = torch.reshape(obs, (obs.shape[0], -1))
        return torch.nn.functional.gelu(self.norm(self.dense(rows)))


def bring_a_torch_module_in_and_out():
    agent = DQN("CartPole-v1", network=twinrl.from_torch(Features()), update_start=50)
    agent.train(100, quiet=True)
    agent.export("policy.pt2", "torch")
    obs = np.random.default_rng(0).standard_normal((3, 4), np.float32)
    found = torch.export.load("policy.pt2").module()(torch.from_numpy(obs))
    np.testing.assert_allclose(found.detach(), agent.q_values(obs), atol=1e-5)


if __name__ == "__main__":
    run_the_commands()
    bring_a_torch_module_in_and_out()
