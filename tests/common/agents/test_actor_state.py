"""Recurrent policies outside training: `act`, evaluation and exports."""

import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector import AutoresetMode
from memory_envs import Errand, errands, small, trained
from nnb_reader import Nnb
from numpy.testing import assert_allclose, assert_equal

from twinrl.errors import UsageError

OBS = np.random.default_rng(0).uniform(-1, 1, (6, 5, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def pqn():
    return small("pqn")


def test_a_batch_is_its_rows_and_reset_forgets_only_those_named(pqn):
    together, apart = pqn.actor_state(5), [pqn.actor_state() for _ in range(5)]
    for t, batch in enumerate(OBS):
        together.reset(np.arange(5) == t)
        apart[t : t + 1] = [pqn.actor_state()] * (t < 5)
        values = [pqn.q_values(obs, state=own) for obs, own in zip(batch, apart, strict=True)]
        assert_allclose(pqn.q_values(batch, state=together), values, atol=1e-5)
        actions = [pqn.act(obs, True, state=own) for obs, own in zip(batch, apart, strict=True)]
        assert_equal(pqn.act(batch, True, state=together), actions)
    assert together.array.all()
    together.reset()
    assert not together.array.any()


def test_only_act_moves_the_state_and_the_state_matters(pqn):
    state, obs = pqn.actor_state(), OBS[0, 0]
    at_first = pqn.q_values(obs, state=state)
    assert pqn.state_values(obs, True, state=state) == pytest.approx(at_first.max())
    assert pqn.action_probabilities(obs, True, state=state).argmax() == at_first.argmax()
    assert not state.array.any()
    pqn.act(obs, True, sample=True, state=state)
    assert np.abs(pqn.q_values(obs, state=state) - at_first).max() > 1e-3


def test_a_mask_holds(pqn):
    for mask in np.eye(3, dtype=bool):
        assert pqn.act(OBS[0, 0], mask, state=pqn.actor_state()) == mask.argmax()


@pytest.mark.parametrize("method", ["act", "action_probabilities", "state_values", "q_values"])
def test_a_missing_or_unfit_state_is_refused(pqn, method):
    ask, other = getattr(pqn, method), small("pqn", recurrent="gru").actor_state(5)
    if method != "q_values":
        ask = partial(ask, mask=True)
    with pytest.raises(UsageError, match=r"needs a state. .* agent.actor_state\(5\)"):
        ask(OBS[0])
    with pytest.raises(UsageError, match=r"is for 1 .* use agent.actor_state\(5\)"):
        ask(OBS[0], state=pqn.actor_state())
    for state in (other, np.zeros((5, 12))):
        with pytest.raises(UsageError, match="must come from this agent's actor_state"):
            ask(OBS[0], state=state)


def test_a_state_can_be_put_back_but_only_from_an_array_that_fits(pqn):
    state, other = pqn.actor_state(), pqn.actor_state()
    pqn.act(OBS[0, 0], True, state=state)
    other.array = state.array.tolist()
    assert_equal(pqn.q_values(OBS[1, 0], state=other), pqn.q_values(OBS[1, 0], state=state))
    with pytest.raises(UsageError, match=r"has shape \(1, 12\), not \(12,\)"):
        other.array = state.array[0]
    with pytest.raises(UsageError, match="only finite"):
        other.array = state.array * np.nan


@pytest.mark.parametrize("where", [[0, 1], [True], 1, None])
def test_reset_takes_only_a_flag_for_each_environment(pqn, where):
    with pytest.raises(UsageError, match="True or False for each of 2"):
        pqn.actor_state(2).reset(where)


def test_the_same_loop_serves_an_agent_without_memory():
    agent = small("ppo", recurrent=None)
    state = agent.actor_state(5)
    assert_equal(agent.act(OBS[0], True, state=state), agent.act(OBS[0], True))
    state.reset(np.ones(5, bool))


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_evaluation_plays_each_episode_as_a_user_would(mode):
    played = []

    class Recorded(Errand):
        def reset(self, **options):
            self.log = []
            # The episodes that a vector environment begins by itself are not counted.
            if options.get("seed") is not None:
                played.append(self.log)
            self.shown = super().reset(**options)
            return self.shown

        def step(self, action):
            self.log.append((self.shown[0], action))
            outcome = super().step(action)
            self.shown = outcome[0], outcome[-1]
            return outcome

    def make():
        return errands(mode, Recorded, "continuous") if mode else Recorded("continuous")

    agent = small("ppo", make)
    played.clear()
    counted = sorted(x["length"] for x in agent.evaluate(8).episodes)
    exact = []
    for episode in filter(None, played):
        state = agent.actor_state()
        for obs, action in episode:
            assert_allclose(agent.act(obs, state=state), action, atol=1e-6)
        exact.append(len(episode))
    assert set(counted) <= set(exact)


def test_the_commands_carry_the_state(twinrl):
    agent = trained("ppo", 21, "CartPole-v1", logdir="run")
    agent.actor.load_state({key: 100 * x for key, x in agent.actor.state().items()})
    agent.save("run/model.safetensors")
    for watching in ("", "--video play.gif"):
        found = json.loads(twinrl(f"eval run --episodes 3 --json {watching}").out)
        assert found["returns"] == agent.evaluate(3).returns
    written = twinrl("export run --format onnx --output policy.onnx").out
    assert "float32 (4,) as obs, float32 (12,) as state" in written
    assert "recurrent/gru/state/weight" in twinrl("graph a2c --env CartPole-v1 --recurrent gru").out


def open_onnx(path):
    session = onnxruntime.InferenceSession(path)
    assert session.get_outputs()[1].name == "next_state"
    return lambda **inputs: session.run(None, inputs)


def open_torch(path):
    with open(path, "rb") as file:
        module = torch.export.load(file).module()
    return lambda **inputs: [x.detach() for x in module(*map(torch.tensor, inputs.values()))]


def open_nnp(path):
    import nnabla
    from nnabla.utils.nnp_graph import NnpLoader

    network = NnpLoader(path).get_network("policy", batch_size=5)

    def run(**inputs):
        for name, variable in network.inputs.items():
            variable.d = inputs[name]
        nnabla.forward_all(list(network.outputs.values()))
        found = {name: x.d.copy() for name, x in network.outputs.items()}
        after = found.pop("next_state")
        return *found.values(), after

    return run


def open_nnb(path):
    nnb = Nnb(path)

    def run(**inputs):
        rows = [nnb.outputs_for(*(x[[row]] for x in inputs.values())) for row in range(5)]
        return [np.concatenate(output) for output in zip(*rows, strict=True)]

    return run


@pytest.mark.parametrize(
    "file_format",
    ["onnx", "torch", *(pytest.param(x, marks=pytest.mark.nnabla) for x in ("nnp", "nnb"))],
)
@pytest.mark.parametrize(("name", "cell"), [("pqn", "lstm"), ("ppo", "gru")])
def test_an_export_follows_the_agent_from_step_to_step(name, cell, file_format):
    # PPO's takes the parts of a Dict by name, and gives continuous actions.
    named = name == "ppo"
    kind = {"camera": named, "actions": "continuous" if named else "discrete"}
    agent = trained(name, 21, recurrent=cell, env_kwargs=kind)
    agent.export(f"policy.{file_format}", file_format, named_inputs=named)
    policy = globals()[f"open_{file_format}"](f"policy.{file_format}")
    state = agent.actor_state(5)
    carried, rng = state.array, np.random.default_rng(0)
    for obs in OBS:
        if named:
            obs = {"camera": rng.integers(256, size=(5, 1, 6, 6), dtype=np.uint8), "place": obs}
        inputs = {f"obs/{key}": x for key, x in obs.items()} if named else {"obs": obs}
        output, carried = map(np.asarray, policy(**inputs, state=carried))
        values = None if named else agent.q_values(obs, state=state)
        actions = agent.act(obs, None if named else True, state=state)
        assert_allclose(output, actions if named else values, atol=1e-5)
        assert_allclose(carried, state.array, atol=1e-5)
