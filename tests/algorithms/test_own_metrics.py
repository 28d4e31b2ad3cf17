"""The metrics of a user's algorithm: those that it logs, and those that its base class does."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from short_runs import short

from twinrl import kit
from twinrl.algorithms import find
from twinrl.algorithms.ddpg import DDPG
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.backends import ops
from twinrl.common.commands.parity import compare_steps
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

HOOKS = [
    ("dqn", "loss"),
    ("ppo", "policy_loss"),
    ("sac", "next_value"),
    ("sac", "actor_loss"),
]


def logging_in(name, hook, log):
    """The algorithm, with a call of `log` on the hook's first tensor."""

    def logging_hook(self, *args, **keywords):
        first = (*args, *keywords.values())[0]
        log(getattr(first, "reward", first))
        return getattr(find(name), hook)(self, *args, **keywords)

    return type("Mine", (find(name),), {hook: logging_hook})


def last_record(agent):
    agent.train(logdir="run", quiet=True)
    return [line for line in read_metrics(Path("run")) if "loss" in line][-1]


def learnt(agent):
    return {name: part for name, part in agent.state().items() if name != "loop"}


@pytest.mark.parametrize(("name", "hook"), HOOKS)
def test_every_hook_can_log_without_changing_the_run(backend_name, name, hook):
    def log(x):
        table = ops.constant([[1, 2], [3, 10]])
        kit.log_metric("table", table)
        kit.log_metric("share", table > 1)
        kit.log_metric("index", table.argmax(axis=1))
        kit.log_metric("my/$scalar$", (x * 0).sum() + 2)

    settings = short(name, backend=backend_name)
    mine, plain = logging_in(name, hook, log)(**settings), find(name)(**settings)
    expected = {"table": 4, "share": 0.75, "index": 1, "my/$scalar$": 2}
    assert last_record(mine).items() >= expected.items()
    plain.train(quiet=True)
    assert_equal(learnt(mine), learnt(plain))


def test_ones_own_metric_counts_every_update():
    class Counting(DQN):
        def loss(self, batch):
            value, priority = super().loss(batch)
            kit.log_metric("again", value)
            return kit.Loss(value, priority)

    record = last_record(Counting(**short("dqn", log_interval=10_000)))
    assert record["again"] == pytest.approx(record["loss"])
    assert "td_error" in record


@pytest.mark.parametrize(("name", "hook"), HOOKS)
@pytest.mark.parametrize("taken", ["step", "time", "lr", "gradient_norm", "eval_return", None])
def test_a_name_that_is_taken_is_refused(name, hook, taken):
    # Those of the family are known only once the losses have been traced.
    taken = taken or {"policy_loss": "approx_kl", "next_value": "entropy"}.get(hook, "mean_q")
    with pytest.raises(UsageError, match=f"'{taken}' is taken"):
        logging_in(name, hook, lambda x: kit.log_metric(taken, x))(**short(name))


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (lambda x: kit.log_metric("mine", 0.5), "'mine' must be a tensor"),
        (lambda x: kit.log_metric("mine", np.ones(3)), "'mine' must be a tensor"),
        (lambda x: kit.log_metric(x, "mine"), "name must be printable text"),
        (lambda x: kit.log_metric("", x), "name must be printable text"),
        (lambda x: [kit.log_metric("mine", x) for _ in range(2)], "'mine' is taken"),
    ],
)
def test_other_mistakes(log, message):
    with pytest.raises(UsageError, match=message):
        logging_in("dqn", "loss", log)(**short("dqn"))


def returning(extra):
    class Returning(DDPG):
        def actor_loss(self, obs):
            return super().actor_loss(obs) | extra(obs)

    return Returning(**short("ddpg"))


def test_what_an_actors_loss_returns_is_logged():
    assert last_record(returning(lambda obs: {"mine": ops.constant(7)}))["mine"] == 7


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda obs: {"step": obs.mean()}, "'step' is taken"),
        (lambda obs: {"mean_q": obs.mean()}, "'mean_q' is taken"),
        (lambda obs: {"actor_gradient_norm": obs.mean()}, "'actor_gradient_norm' is taken"),
        (lambda obs: {"mine": obs}, "'mine' must be a tensor of one number"),
        (lambda obs: {"mine": 0.5}, "'mine' must be a tensor of one number"),
    ],
)
def test_but_it_must_be_fit_to_log(extra, message):
    with pytest.raises(UsageError, match=message):
        returning(extra)


def test_values_that_are_not_finite_are_left_out_with_one_warning(caplog):
    def extra(obs):
        kit.log_metric("logged", ops.log(obs * 0))
        return {"returned": ops.log(obs * 0 - 1).mean()}

    record = last_record(returning(extra))
    assert record.keys() & {"logged", "returned", "actor_loss"} == {"actor_loss"}
    assert caplog.text.count("logged is -inf") == caplog.text.count("returned is nan") == 1


class OwnTarget(kit.QAgent):
    def loss(self, batch):
        chosen = ops.take(self.q(batch.obs), batch.action)
        error = chosen - batch.reward
        kit.log_metric("chosen", chosen)
        kit.log_metric("td_error", abs(error))
        return kit.Loss(ops.square(error), abs(error))


def test_a_diagnostic_never_draws_noise_that_the_loss_does_not():
    class Discarding(DQN):
        def loss(self, batch):
            super().loss(batch)
            error = ops.take(self.q(batch.obs), batch.action) - batch.reward
            return kit.Loss(ops.square(error), abs(error))

    settings = short("dqn", noisy=True, preset="goals")
    discarding, plain = Discarding(**settings), OwnTarget(**settings)
    for agent in (discarding, plain):
        agent.train(quiet=True)
    assert_equal(learnt(discarding), learnt(plain))


def test_an_option_that_only_a_metric_heeds_is_still_refused():
    class Ignoring(kit.QAgent):
        def loss(self, batch):
            self.backup(batch, self.target(batch.next_obs))
            error = ops.take(self.q(batch.obs), batch.action) - batch.reward
            return kit.Loss(ops.square(error), abs(error))

    with pytest.raises(UsageError, match="--double does not change the loss"):
        Ignoring("CartPole-v1", double=True)


def test_an_update_returns_no_more_than_its_loss_did():
    agent = PPO(**short("ppo"))
    agent.train(17, quiet=True)
    batch = {name: np.zeros(8) for name in ("old_log_prob", "advantage", "target")}
    batch |= {name: agent.learner.memory.columns[name][:8] for name in ("obs", "mask", "action")}
    assert agent.update(batch, lr=0).keys() == {"loss", "value_loss", "entropy"}


@pytest.mark.nnabla
def test_a_metric_that_is_only_rounding_does_not_fail_parity(make_backend):
    def log(x):
        kit.log_metric("rounding", ops.log(ops.exp(x)) - x)

    backends = make_backend("torch"), make_backend("nnabla-blas")
    algorithm = logging_in("ppo", "policy_loss", log)
    assert not compare_steps(algorithm, short("ppo"), backends, updates=5).failures
