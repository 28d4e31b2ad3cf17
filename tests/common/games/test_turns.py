"""What a game's turns are stored as, against worked numbers, and the rules that games must keep."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic import connect_four_v3, rps_v2, tictactoe_v3
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import BaseWrapper, OrderEnforcingWrapper
from toy_games import Party, Pennies, Relay, Signals, steps_of

from examples import nim, poker
from twinrl.algorithms.dqn import DQN
from twinrl.algorithms.ppo import PPO
from twinrl.common.envs.games.survey import survey
from twinrl.errors import NonFiniteError, UsageError

QUIET = {"num_envs": 1, "evaluate_interval": 0, "hidden": (8,), "openings": 0}


def outline(rows):
    """The stream, the clock before and after, the reward, and the flags."""
    flags = [" ".join(x for x in ("first", "terminal", "last") if row[x]) for row in rows]
    return [
        (row["env"], row["obs"][0], row["next_obs"][0], row["reward"], words)
        for row, words in zip(rows, flags, strict=True)
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_games_of_these_tests_keep_pettingzoos_rules():
    for game in (nim.Nim, poker.Kuhn, poker.Leduc):
        api_test(game(), 30)
    for game in (Party, Pennies):
        parallel_api_test(game(), 30)


class Tenfold(BaseWrapper):
    """A user's wrapper with rewards of its own."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._show()

    def step(self, action):
        super().step(action)
        self._show()

    def _show(self):
        self.rewards = {agent: 10 * x for agent, x in self.env.rewards.items()}
        self._cumulative_rewards = {k: 10 * x for k, x in self.env._cumulative_rewards.items()}


def test_a_wrappers_own_rewards_count_beneath_pettingzoos_wrappers():
    rows = steps_of(PPO(lambda: OrderEnforcingWrapper(Tenfold(Relay())), **QUIET), 5)
    assert [row["reward"] for row in rows] == [10, 220, 400, 0, 640]


def test_a_step_runs_from_a_move_to_the_next_turn_with_all_the_reward_between():
    rows = steps_of(PPO(Relay, **QUIET), 10)
    assert outline(rows) == 2 * [
        (0, 0, 1, 1, "first"),  # It moves twice running.
        (0, 1, 4, 2 + 4 + 16, ""),
        (1, 2, 4, 8 + 32, "first terminal last"),  # Its 100 came before it had moved.
        (0, 4, 5, 0, "last"),  # A time limit.
        (2, 3, 5, 64, "first terminal last"),  # It joined late.
    ]
    for row in rows:
        assert row["obs"][1:] == np.eye(3)[row["env"]].tolist()
        assert row["mask"] == (np.arange(3) == row["obs"][0] % 3).tolist()


def test_an_episode_is_a_whole_game_with_every_players_return():
    episodes = [x for x in PPO(Relay, **QUIET).train(10, quiet=True) if "episode_length" in x]
    returns = {"episode_return_a": 23, "episode_return_b": 140, "episode_return_c": 64}
    assert len(episodes) == 2
    assert episodes[1].items() >= (returns | {"episode_length": 5}).items()
    assert episodes[1]["episode_return"] == pytest.approx(227 / 3)


@pytest.mark.parametrize("game", [Party, lambda: parallel_to_aec(Party())])
@pytest.mark.filterwarnings("ignore:The base environment")
def test_players_leave_and_join_a_parallel_game(game):
    assert outline(steps_of(PPO(game, **QUIET), 5)) == [
        (0, 0, 1, 10, "first terminal last"),
        (1, 0, 1, 11, "first"),
        (1, 1, 2, 21, ""),
        (1, 2, 3, 31, "last"),
        (2, 2, 3, 32, "first last"),
    ]


def test_returns_follow_each_player_and_bootstrap_only_at_a_time_limit():
    settings = {"gamma": 0.5, "gae_lambda": 1, "normalize_rewards": False, "normalize_obs": False}
    agent = PPO(Relay, **QUIET, **settings, rollout_steps=6)
    agent.learner.learn = lambda: None
    agent.train(6, quiet=True)
    later = agent.state_values(np.array([5.0]), True, player="a")
    expected = [1 + 22 / 2 + later / 8, 22 + later / 4, 40, later / 2, 64]
    assert agent.learner.prepared_rollout()["target"][:5] == pytest.approx(expected, rel=1e-5)


def test_a_win_is_credited_to_the_winners_last_move_and_the_losers():
    settings = {"n_step": 1, "num_envs": 3, "update_start": 999, "gamma": 0.5}
    agent = DQN(tictactoe_v3.env, **QUIET | settings)
    agent.train(300, quiet=True)
    stored = agent.learner.memory.columns.gather(np.arange(300))
    lines = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]
    for obs, action, reward, discount, after in zip(
        *(stored[x] for x in ("obs", "action", "reward", "discount", "next_obs")), strict=True
    ):
        own, other = after[9:27].reshape(9, 2).T
        assert np.flatnonzero(own - obs[9:27:2]).tolist() == [action]
        outcome = any(own[x].all() for x in lines) - any(other[x].all() for x in lines)
        assert reward == outcome
        assert discount == (0 if outcome or (own + other).all() else 0.5)
    assert min((stored["reward"] == x).sum() for x in (1, -1)) > 20


def test_each_player_has_a_stack_of_its_own_frames():
    rows = steps_of(PPO(Relay, **QUIET, frame_stack=2), 7)
    frames = [(row["obs"][:2], row["next_obs"][:2]) for row in rows if row["env"] == 0]
    assert frames[:4] == [([0, 0], [0, 1]), ([0, 1], [1, 4]), ([1, 4], [4, 5]), ([0, 0], [0, 1])]


def test_each_player_has_a_recurrent_state_of_its_own():
    agent = PPO(Relay, **QUIET, recurrent="gru", recurrent_size=4, normalize_obs=False)
    agent.train(7, quiet=True)
    state, expected = agent.actor_state(), []
    for clock in (0.0, 1.0, 4.0):
        expected.append(state.array[0])
        agent.act(np.array([clock]), True, state=state, player="a")
    stored = agent.learner.memory.columns["state"]
    assert stored[[0, 1, 3]] == pytest.approx(np.array(expected), abs=1e-6)
    assert stored[3].any()
    assert not stored[[2, 4, 5]].any()


@pytest.mark.parametrize("has_state", [True, False])
def test_a_central_critic_sees_the_state_or_else_all_observations(has_state):
    agent = PPO(Signals, env_kwargs={"has_state": has_state}, **QUIET, central_critic=True)
    rows = steps_of(agent, 6)
    for time, (first, second) in enumerate(zip(rows[::2], rows[1::2], strict=True)):
        expected = [time, 7] if has_state else first["obs"][:3] + second["obs"][:3]
        assert first["obs"][5:] == second["obs"][5:] == expected
    assert agent.act(1, player="p1") in range(3)


def test_openings_are_random_legal_moves_that_are_not_learnt_from():
    rows = steps_of(PPO(tictactoe_v3.env, **QUIET | {"openings": 8}), 400)
    marks = [sum(row["obs"][9:27]) for row in rows if row["first"]]
    assert set(marks) == set(range(9))
    assert all(row["mask"][row["action"]] for row in rows)


@pytest.mark.parametrize(
    ("game", "preset"),
    [
        (tictactoe_v3.env, "self-play"),
        (connect_four_v3.env, "board"),
        (poker.Kuhn, "small-mixed"),
        (poker.Leduc, "mixed"),
        (rps_v2.env, "small-mixed"),
        (Pennies, "small-mixed"),
        (Signals, "team"),
        (Party, "team"),
    ],
)
def test_random_play_shows_what_kind_of_game_it_is(game, preset):
    assert PPO.resolve({"env": game})[0].preset == preset


def test_only_a_game_without_a_time_limit_goes_undiscounted():
    assert [PPO.resolve({"env": game})[0].gamma for game in (Pennies, rps_v2.env)] == [1, 0.99]


def test_players_with_equal_returns_are_one_side():
    from mpe2 import simple_adversary_v3

    assert survey(simple_adversary_v3.parallel_env(max_cycles=3)).sides == [[0], [1, 2]]


def changed(base, **methods):
    return type("Broken", (base,), methods)


def outputs_changed(change):
    return changed(Party, step=lambda self, actions: change(self, *Party.step(self, actions)))


def never_cleared(self, mover, rewards):
    self.rewards = {agent: rewards.get(agent, 0) for agent in self.agents}
    self._accumulate_rewards()


def ends_at_once(self, action):
    Relay.step(self, action)
    self.agents = []


def stays(self, *outputs):
    self.agents = ["a", "b"]
    return outputs


def comes_back(self, obs, *rest):
    if self.time == 2:
        self.agents, obs = ["a", "b", "c"], obs | {"a": obs["b"]}
    return obs, *rest


BROKEN = {
    "last.. gives the sum of an agent's rewards": changed(Relay, pay=never_cleared),
    "step.None. removes an agent": changed(Relay, _was_dead_step=lambda *_: None),
    "an agent leaves agents only through": changed(Relay, step=ends_at_once),
    "agent_selection is one of agents": changed(Relay, script=[("a", {"rewards": {}}), ("z", {})]),
    "reset sets agents": changed(Relay, reset=lambda self, seed: None),
    "reset takes seed=": changed(Relay, reset=lambda self: None),
    "possible_agents lists": changed(Relay, __init__=lambda self: None),
    "action_space.agent. returns": changed(Relay, action_space=spaces.Discrete(3)),
    "reset returns the dicts": changed(Party, reset=lambda self, seed: Party.reset(self)[0]),
    "step returns the dicts": outputs_changed(lambda self, *outputs: outputs[:4]),
    "step returns rewards for each": outputs_changed(lambda _, obs, __, *rest: (obs, {}, *rest)),
    "every live agent gets an observation": outputs_changed(lambda _, __, *rest: ({}, *rest)),
    "only live agents get rewards": outputs_changed(lambda _, o, r, *x: (o, r | {"c": 1}, *x)),
    "agents holds just those": outputs_changed(stays),
    "an agent that is done does not come back": outputs_changed(comes_back),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_named(rule):
    with pytest.raises(UsageError, match=f"breaks PettingZoo's rule that {rule}"):
        PPO(BROKEN[rule])


@pytest.mark.parametrize(
    ("place", "value", "kind", "message"),
    [
        (0, np.zeros(2), UsageError, r"for .*b.*, an observation has shape \(2,\)"),
        (0, np.full(1, np.nan), NonFiniteError, "an observation holds nan"),
        (1, np.inf, NonFiniteError, "a reward is inf"),
        (4, {"action_mask": [1, 2]}, UsageError, "the action mask is"),
    ],
)
def test_a_bad_value_late_in_training_stops_it(place, value, kind, message):
    calls = itertools.count()
    agent = PPO(game := Party(), **QUIET)

    def step(actions):
        outputs = Party.step(game, actions)
        if next(calls) == 6:
            outputs[place]["b"] = value
        return outputs

    game.step = step
    with pytest.raises(kind, match=message):
        agent.train(100, quiet=True)
