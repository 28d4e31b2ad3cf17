"""A checkpoint shares the data files of the one before, where they have not changed."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from user_envs import Coin, quick

from twinrl.common.runs import checkpoint
from twinrl.common.runs.checkpoint import load_checkpoint, save_checkpoint


@pytest.fixture
def written(monkeypatch):
    """The suffixes of the files written for checkpoints."""
    suffixes, write = [], checkpoint.write_atomically

    def noting(path, data):
        if path.name != checkpoint.MANIFEST:
            suffixes.append(path.suffix)
        write(path, data)

    monkeypatch.setattr(checkpoint, "write_atomically", noting)
    return suffixes


@pytest.fixture
def state(monkeypatch, tmp_path):
    """Saved already, with each array in a file of its own."""
    monkeypatch.setattr(checkpoint, "SHARD_BYTES", 64)
    state = {name: np.zeros(8) for name in "abc"}
    save_checkpoint(tmp_path, state)
    return state


@pytest.mark.parametrize(
    "settings",
    [{"evaluate_interval": 1000}, {"evaluate_interval": 0, "checkpoint_interval": 40}],
)
def test_a_runs_last_data_is_written_once(written, settings):
    agent = quick("dqn", Coin, evaluate_episodes=1, **settings)
    agent.train(40, logdir="run", quiet=True)
    # Once at step 0, and once at the end.
    assert written.count(".safetensors") == 2
    saved = load_checkpoint(Path("run/checkpoint"))["agent"]
    assert_equal(saved["loop"]["evaluation_due"], False)
    assert_equal(saved["update"], agent.state()["update"])


def test_only_what_changed_is_written(tmp_path, state, written):
    state["b"] += 1
    save_checkpoint(tmp_path, state)
    assert written == [".safetensors", ".json"]
    assert_equal(load_checkpoint(tmp_path), state)
    assert len(list(tmp_path.glob("state-*"))) == 4


@pytest.mark.parametrize("pattern", ["*-1.safetensors", checkpoint.MANIFEST])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"damaged")])
def test_a_damaged_file_is_not_shared(tmp_path, state, pattern, harm):
    harm(*tmp_path.glob(pattern))
    save_checkpoint(tmp_path, state)
    assert_equal(load_checkpoint(tmp_path), state)


def test_a_save_that_fails_leaves_the_files_that_it_shared(tmp_path, state):
    with pytest.raises(TypeError, match="not JSON serializable"):
        save_checkpoint(tmp_path, state | {"b": np.ones(8), "d": object()})
    assert_equal(load_checkpoint(tmp_path), state)
