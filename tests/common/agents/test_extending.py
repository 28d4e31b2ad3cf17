"""What the kit lets an algorithm do: plans, preparers and policies of its own."""

import copy
import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pytest
from collecting import InThisProcess
from numpy.testing import assert_allclose, assert_equal
from safetensors.numpy import load_file
from short_runs import GOALS, PIXELS, short
from watching import stored, values_in, whole_rollout

import twinrl
from twinrl import kit
from twinrl.algorithms import ALGORITHMS, find
from twinrl.algorithms.ddpg import DDPG
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.backends import Spec, ops
from twinrl.backends.network import named_weights
from twinrl.common.commands.parity import compare_steps
from twinrl.common.distributed import remote
from twinrl.errors import UsageError

EXAMPLES = Path(__file__).parents[3] / "examples"
GRU = {"recurrent": "gru", "recurrent_size": 6, "sequence_length": 4}


def trained(algorithm, like, steps=None, **settings):
    with algorithm(**short(like, **settings)) as agent:
        agent.train(steps, quiet=True)
    return agent


def weights(agent):
    return named_weights(agent.builder.networks)


def with_items(base, make_items):
    return type("Own", (base,), {"plan": lambda self: [*base.plan(self), *make_items(self)]})


def with_preparer(base, preparer):
    return type("Own", (base,), {"preparers": lambda self: [*base.preparers(self), preparer]})


class PredictingPPO(PPO):
    def add_networks(self):
        def head(layers, obs):
            return layers.dense("output", self.features(obs), 4)

        self.head = self.make_network("head", head, self.builder.policy_input)
        return [self.head]

    def loss(self, batch):
        outputs = super().loss(batch)
        error = ops.square(self.head(batch.obs) - self.inputs(batch.next_obs)).mean()
        return outputs | {"loss": outputs["loss"] + error, "prediction_loss": error}


EXTENSIONS = [
    (f"{EXAMPLES}/rnd.py:CuriousDQN", "dqn", {"prioritized": True}),
    (f"{EXAMPLES}/rnd.py:CuriousPPO", "ppo", {}),
    (f"{EXAMPLES}/rnd.py:CuriousPPO", "ppo", GRU | PIXELS | {"random_shift": 1}),
    (f"{EXAMPLES}/auxiliary.py", "dqn", {}),
    (f"{__file__}:PredictingPPO", "ppo", {}),
    (f"{__file__}:PredictingPPO", "ppo", GRU),
]
every_extension = pytest.mark.parametrize(("source", "like", "settings"), EXTENSIONS)


@every_extension
def test_an_extension_trains_its_networks_and_resumes_exactly(source, like, settings, backend_name):
    algorithm, settings = find(source), short(like, backend=backend_name, **settings)
    whole, first = algorithm(**settings), weights(algorithm(**settings))
    history = whole.train(quiet=True)
    algorithm(**settings).train(31, logdir="run", quiet=True)
    assert_equal(twinrl.resume("run", final_step=70, quiet=True).state(), whole.state())
    assert values_in(history, "predictor_loss") or values_in(history, "prediction_loss")
    same = {k.partition("/")[0] for k, x in weights(whole).items() if np.array_equal(x, first[k])}
    assert same - {"reward_range"} == ({"random"} if "rnd" in source else set())


@every_extension
@pytest.mark.nnabla
def test_an_extension_passes_parity(source, like, settings, make_backend):
    backends = make_backend("torch"), make_backend("nnabla-blas")
    assert not compare_steps(find(source), short(like, **settings), backends, updates=10).failures


@pytest.mark.parametrize(("name", "most"), [("rnd.py", 60), ("auxiliary.py", 40)])
def test_the_examples_are_short_and_use_public_names(name, most):
    text = (EXAMPLES / name).read_text()
    assert len(text.splitlines()) < most
    assert "twinrl.common" not in text
    assert "._" not in text


def test_an_auxiliary_head_changes_the_torso_and_learns_to_predict():
    Predicting = runpy.run_path(str(EXAMPLES / "auxiliary.py"))["Predicting"]
    settings = {"final_step": 600, "n_step": 1, "log_interval": 100, "lr_duration": 600}
    agent = Predicting(**short("dqn", **settings))
    losses = values_in(agent.train(quiet=True), "prediction_loss")
    assert losses[-1] < losses[0] / 2
    torso = [weights(x)["q_func/fc1/weight"] for x in (agent, trained(DQN, "dqn", **settings))]
    assert not np.allclose(*torso)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_and_its_config_can_be_extended(name):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(find(name).config_type):
        counts: bool = kit.setting(False, "count the batches")
        period: int = kit.setting(1, "batches between counts", needs="counts")

    class Own(find(name)):
        config_type = Config

        def plan(self):
            return [*super().plan(), kit.Host(lambda: calls.append(1), every=self.config.period)]

    calls, agent = [], Own(**short(name), counts=True, period=2)
    agent.train(quiet=True)
    assert len(calls) == agent.update.count // 2 > 0
    with pytest.raises(UsageError, match="--period has no effect without --counts"):
        Own(**short(name), period=2)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_what_is_timed_by_steps_comes_at_those_steps(name):
    steps = []
    own = with_items(find(name), lambda x: [kit.Host(lambda: steps.append(x.step), every_steps=17)])
    trained(own, name)
    assert steps == [17, 34, 51, 68]


def test_a_second_train_has_its_own_optimiser_interval_and_metrics(backend_name):
    def items(agent):
        level = agent.make_network("level", lambda x: x.parameter("x", (1,), lambda *_: [1.0]))
        agent.mirror = agent.make_target(level)
        return [
            kit.Train("level", lambda batch: 3 * level(), [level], every=4),
            kit.Follow([agent.mirror], [level], 0.5, every=8),
        ]

    settings = {"final_lr_scale": 1, "lr_duration": 200_000, "lr": 0.125, "backend": backend_name}
    agent = with_items(DQN, items)(**short("dqn", **settings))
    history = agent.train(quiet=True)
    # Adam moves by the rate. Of 13 batches, 3 train it, and it is followed after the second.
    assert (agent.update.count, agent.learner.updates["level"].count) == (13, 3)
    assert_allclose(
        [weights(agent)["level/x"], agent.mirror.state()["x"]], [[0.625], [0.875]], atol=1e-5
    )
    assert_allclose(values_in(history, "level_gradient_norm"), 3)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (lambda x: [print], "a plan holds Train"),
        (lambda x: [kit.Train("update", x.loss, [x.q])], "a name of its own"),
        (lambda x: [kit.Train("more", x.loss, x.q)], "takes lists of networks"),
        (lambda x: [kit.Train("more", lambda batch: 1.0, [x.q])], "must return a tensor"),
        (lambda x: [kit.Follow([x.target], [])], "a source for each target"),
        (lambda x: [kit.Host(print, every=0)], "a whole number from 1"),
        (lambda x: [kit.Host(print, every=2, every_steps=2)], "not both"),
        (lambda x: [kit.OnSteps(lambda steps: None)], "must return the steps"),
        (lambda x: [kit.OnSteps(lambda steps: steps.with_extras(a=steps.env))], r"extras \['a'\]"),
    ],
)
def test_mistakes_in_a_plan(items, message):
    with pytest.raises(UsageError, match=message):
        trained(with_items(DQN, items), "dqn")


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize(
    ("preparer", "message"),
    [(lambda batch: None, "must return a dict"), (lambda batch: {"rewards": 1}, "'rewards'")],
)
def test_mistakes_in_a_preparer(name, preparer, message):
    with pytest.raises(UsageError, match=message):
        trained(with_preparer(find(name), preparer), name)


def test_a_rollouts_returns_are_of_prepared_rewards_and_true_next_observations():
    counter = {"lengths": [2], "rewards": [0, 0], "ending": "terminated"}
    plain = {"normalize_obs": False, "normalize_rewards": False, "evaluate_interval": 0}
    own = with_preparer(PPO, lambda batch: {"reward": batch["next_obs"][:, 0]})
    agent = own("Counter-v0", env_kwargs=counter, gamma=0.5, gae_lambda=1, num_envs=2, **plain)
    whole = whole_rollout(agent, 10)
    # An episode's last observation is 2 or 102, and not the first of the next.
    assert whole["next_obs"][:, 0].tolist() == np.repeat([1, 2, 101, 102, 201], 2).tolist()
    assert whole["target"][:8:2].tolist() == [1 + 2 / 2, 2, 101 + 102 / 2, 102]


@pytest.mark.parametrize(("name", "per_update"), [("dqn", False), ("ppo", False), ("ppo", True)])
def test_a_preparer_adds_a_column_for_a_loss(name, per_update):
    def doubled(batch):
        sizes.add(len(batch["reward"]))
        return {"doubled": 2 * batch["reward"]}

    class Own(with_preparer(find(name), doubled)):
        def loss(self, batch):
            kit.log_metric("gap", abs(batch.doubled - 2 * batch.reward))
            return super().loss(batch)

    sizes, doubled.extras, doubled.per_update = set(), {"doubled": Spec(())}, per_update
    assert set(values_in(Own(**short(name)).train(quiet=True), "gap")) == {0}
    assert sizes == {18 if name == "ppo" and not per_update else 8}


class Noting(kit.PolicyWrapper):
    """It notes the action that it chose."""

    extras = {"noted": Spec(())}  # noqa: RUF012

    def act(self, obs, mask, state, mode):
        decision = super().act(obs, mask, state, mode)
        return decision._replace(extras={"noted": np.float32(decision.action) + 1})


def noting(base):
    class Own(base):
        def make_policy(self):
            return Noting(super().make_policy())

        def loss(self, batch):
            gap = abs(batch.noted - batch.action.to_float() - 1)
            kit.log_metric("gap", gap * batch.is_step.to_float() if base.name == "r2d2" else gap)
            return super().loss(batch)

    return Own


@pytest.mark.parametrize("collectors", [0, 2])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {}),
        ("dqn", GOALS | {"hindsight": "future"}),
        ("r2d2", {}),
        ("ppo", GRU),
        ("pqn", {}),
    ],
)
def test_a_decisions_extras_reach_every_memory(name, settings, collectors, monkeypatch):
    monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    with noting(find(name))(**short(name, collectors=collectors, **settings)) as agent:
        agent.train(31, quiet=True)
        with copy.deepcopy(agent) as twin:
            histories = [x.train(quiet=True) for x in (agent, twin)]
    assert set(values_in(histories[1], "gap")) == {0}
    assert_equal(weights(twin), weights(agent))


class Counting(kit.Policy):
    """It takes action 1 at each third step of an episode."""

    def initial_state(self, count):
        return np.ones((count, 1), np.float32)

    def act(self, obs, mask, state, mode):
        return kit.Decision(np.int64(state[:, 0] % 3 == 0), state + 1)


def test_a_policy_with_a_state_of_its_own_acts_everywhere():
    class Own(DQN):
        def make_policy(self):
            super().make_policy()
            return Counting()

    agent = trained(Own, "dqn", 14, num_envs=1, n_step=1, env_kwargs={"max_episode_steps": 4})
    assert stored(agent)["action"].tolist() == [0, 0, 1, 0] * 3 + [0, 0]
    state = agent.actor_state()
    assert [agent.act(np.zeros(4), state=state) for _ in range(3)] == [0, 0, 1]
    state.reset()
    assert state.array.item() == 1
    assert Own("Chain-v0").evaluate(2).returns == [0, 0]
    with pytest.raises(UsageError, match="a state of its own cannot be exported"):
        agent.export("policy.onnx", "onnx")


def test_a_worker_builds_only_the_policy(monkeypatch):
    class Greedier(DDPG):
        def noisy_actions(self, obs):
            return super().noisy_actions(obs) * len(self.critics)

    class Declaring(Greedier):
        def make_policy(self):
            _ = self.critics
            return super().make_policy()

    monkeypatch.setattr(remote, "RayHosts", InThisProcess)
    with pytest.raises(UsageError, match=r"'critic1', whose weights would not reach a collector"):
        trained(Greedier, "ddpg", collectors=2)
    assert [x.name for x in trained(Declaring, "ddpg", collectors=2).policy.networks] == [
        "critic1",
        "actor",
    ]
    assert [x.name for x in DDPG().policy.networks] == ["actor"]


@pytest.mark.parametrize("name", ["ddpg", "td7"])
def test_update_targets_is_still_called_in_the_place_of_the_usual_moves(name):
    def own(update_targets):
        return trained(type("Own", (find(name),), {"update_targets": update_targets}), name)

    same, still = own(lambda self: find(name).update_targets(self)), own(lambda self: None)
    assert_equal(same.target_actor.state(), trained(find(name), name).target_actor.state())
    assert_equal(still.target_actor.state(), find(name)(**short(name)).actor.state())


@pytest.mark.parametrize(
    "hook", ["observe", "policy", "build", "explore", "exploit", "absorb", "learn"]
)
def test_a_hook_that_has_gone_is_refused_at_once_with_its_upgrade_step(hook):
    mixin = type("Mixin", (), {hook: lambda self: None})
    for bases, body in (((DQN,), {hook: lambda self: None}), ((mixin, PPO), {})):
        with pytest.raises(UsageError, match=rf"Own defines {hook},.*(plan|make_policy)\(\)"):
            type("Own", bases, body)
    assert f"`{hook}`" in (EXAMPLES.parent / "CHANGELOG.md").read_text()


def test_a_network_that_is_made_after_the_agent_is_saved_with_it():
    agent = DQN("CartPole-v1", hidden=(4,))
    agent.make_network("late", lambda layers, x: layers.dense("output", x, 1), Spec((4,)))
    agent.save("weights.safetensors")
    assert "late/output/bias" in load_file("weights.safetensors")
