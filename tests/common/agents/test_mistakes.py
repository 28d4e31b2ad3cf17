"""Mistakes in a user's algorithm are refused, but runs that were stored with them still open."""

import json
from pathlib import Path

import pytest

import twinrl
from twinrl import kit
from twinrl.algorithms.ddpg import DDPG
from twinrl.algorithms.double_dqn import DoubleDQN
from twinrl.backends import ops
from twinrl.errors import ShapeError, UsageError


def error_of(agent, batch, later):
    chosen = ops.take(agent.q(batch.obs), batch.action)
    return abs(chosen - ops.stop_gradient(batch.reward + batch.discount * later))


class Plain(kit.QAgent):
    def loss(self, batch):
        error = error_of(self, batch, self.target(batch.next_obs).max(axis=1))
        return self.wrap(error)

    def wrap(self, error):
        return kit.Loss(error, error)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    ("wrap", "named"),
    [
        (lambda x: kit.Loss(x.mean(), x), "Loss.value"),
        (lambda x: kit.Loss(x, x.mean()), "Loss.priority"),
        (lambda x: kit.Loss(x[:1], x), "Loss.value"),
    ],
)
def test_a_loss_needs_a_value_for_each_sample(monkeypatch, wrap, named, prioritized):
    monkeypatch.setattr(Plain, "wrap", staticmethod(wrap))
    with pytest.raises(ShapeError, match=rf"{named} must have one value for each sample.*\(64,\)"):
        Plain("CartPole-v1", prioritized=prioritized)


def test_what_only_priorities_need_is_asked_only_with_them(monkeypatch):
    monkeypatch.setattr(Plain, "wrap", lambda _, x: kit.Loss(x[:, None], None))
    Plain("CartPole-v1")
    with pytest.raises(ShapeError, match="each sample"):
        Plain("CartPole-v1", prioritized=True)


def test_so_does_a_next_value():
    class Averaged(DDPG):
        def next_value(self, next_obs):
            return super().next_value(next_obs).mean()

    with pytest.raises(ShapeError, match="next_value must have one value for each sample"):
        Averaged()


@pytest.mark.parametrize("option", ["double", "munchausen"])
def test_an_option_that_the_loss_ignores_is_refused(option):
    with pytest.raises(UsageError, match=f"--{option} does not change the loss of plain"):
        Plain("CartPole-v1", **{option: True})


def test_a_loss_may_honour_an_option_by_itself_or_have_it_from_its_preset():
    class OwnDouble(kit.QAgent):
        def loss(self, batch):
            judge = self.q if self.config.double else self.target
            later = ops.take(self.target(batch.next_obs), judge(batch.next_obs).argmax(axis=1))
            return kit.Loss(*[error_of(self, batch, later)] * 2)

    class Inherited(Plain):
        config_type, presets = DoubleDQN.config_type, DoubleDQN.presets

    assert OwnDouble("CartPole-v1", double=True).config.double
    assert Inherited("CartPole-v1").config.double


def test_a_run_that_was_stored_with_them_resumes_with_a_warning(monkeypatch, caplog):
    Plain("CartPole-v1", update_start=0, evaluate_interval=0).train(80, logdir="run", quiet=True)
    config = json.loads(Path("run/config.json").read_text())
    config["settings"]["double"] = True
    Path("run/config.json").write_text(json.dumps(config))
    monkeypatch.setattr(Plain, "wrap", lambda _, x: kit.Loss(x.mean(), x))
    monkeypatch.setattr("twinrl.algorithms.find", lambda source: Plain)
    assert twinrl.resume("run", final_step=100, quiet=True).step == 100
    assert "Loss.value must have" in caplog.text


def test_a_preset_that_names_no_setting_is_refused():
    class Borrowed(Plain):
        presets = DoubleDQN.presets

    with pytest.raises(UsageError, match="borrowed has no setting 'huber_delta'"):
        Borrowed("CartPole-v1")
