"""Ways to see what happens inside a run."""

import tempfile
from pathlib import Path

from safetensors.numpy import load_file

from twinrl.common.core.protocols import Callback
from twinrl.common.runs.metrics import read_metrics


class Calling(Callback):
    def __init__(self, function, every=None):
        self.function, self.every = function, every

    def __call__(self, event):
        return self.function(event)


def run_with(agent, *callbacks):
    agent.trainer.run(callbacks)


def logged(agent, name):
    """Train to the end, and return the values of a metric by step."""
    with tempfile.TemporaryDirectory() as run:
        agent.train(logdir=run, quiet=True)
        return {line["step"]: line[name] for line in read_metrics(Path(run)) if name in line}


def timeless(records):
    """Without what the wall clock decides."""
    return [{k: x for k, x in r.items() if k not in ("time", "steps_per_second")} for r in records]


def outcome(run):
    """A run's weights and its log."""
    return load_file(Path(run, "model.safetensors")), timeless(read_metrics(Path(run)))


def contents(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


def stored(agent):
    """All of the replay buffer, as one batch."""
    return agent.learner.memory.columns.gather(list(range(len(agent.learner.memory))))


def values_in(history, name):
    return [record[name] for record in history if name in record]


def whole_rollout(agent, steps):
    """Play so many steps without learning, and return the rollout as the returns get it."""
    agent.learner.learn = lambda: None
    agent.train(steps, quiet=True)
    return agent.learner.prepared_rollout()


def steps_at_which_targets_move(agent):
    steps, ((interval, move),) = [], agent.learner._timed
    agent.learner._timed = [(interval, lambda: (steps.append(agent.step), move()))]
    return steps
