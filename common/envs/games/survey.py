"""Finds out what kind of game it is, from some episodes of random play."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from twinrl.backends.tensor import Array
from twinrl.common.core import seeding
from twinrl.common.core.leaves import Space
from twinrl.common.core.observations import Observations
from twinrl.common.core.values import AtRow, as_numbers, require_finite, shown
from twinrl.common.envs.games.apis import TurnGame, game_type
from twinrl.common.envs.games.game import Game, Turn, broken
from twinrl.common.envs.games.lineup import Lineup, Player

_MOST_EPISODES, _MOST_STEPS = 100, 600
#: Over this many episodes or more, returns that correlate below this show a conflict.
_ENOUGH_EPISODES, _OPPOSED = 20, -0.5
_FEW_UNSEEN = 0.02


def survey(env: Any, known: Lineup | None = None) -> Lineup:
    """What is `known` from a stored run is not judged again, so one episode will do."""
    players = _players(env)
    game = game_type(env)(env, players)
    game.reset(0)
    state = _state_space(env)
    play = _RandomPlay(game, players, 1 if known else _MOST_EPISODES)
    players = [x._replace(has_masks=seat in play.masked) for seat, x in enumerate(players)]
    if known:
        # One episode need not show every player's masks.
        if play.masked and len(players) == len(known.players):
            pairs = zip(players, known.players, strict=True)
            players = [x._replace(has_masks=x.has_masks or old.has_masks) for x, old in pairs]
        return dataclasses.replace(known, players=players, state=state)
    takes_turns, returns = isinstance(game, TurnGame), np.array(play.returns)
    is_competitive = _are_opposed(returns) or play.has_opposite_rewards()
    if not returns.any():
        is_competitive = takes_turns and len(players) == 2
    needs_mixing = is_competitive and not (takes_turns and play.is_predictable)
    sides = _sides(returns) if is_competitive else [[seat] for seat in range(len(players))]
    return Lineup(
        players,
        state,
        takes_turns,
        is_competitive,
        needs_mixing,
        play.is_small(),
        sides,
        play.was_truncated,
    )


def _players(env: Any) -> list[Player]:
    agents = getattr(env, "possible_agents", None)
    if not agents or len(set(map(str, agents))) < len(agents):
        raise broken("possible_agents lists each player once", f"it is {shown(agents)}")
    return [
        Player(str(x), _space(env, "observation_space", x), _space(env, "action_space", x))
        for x in agents
    ]


def _space(env: Any, method: str, agent: Any) -> Space:
    rule = f"{method}(agent) returns one of gymnasium.spaces"
    try:
        space = getattr(env, method)(agent)
    except (AttributeError, LookupError, TypeError) as error:
        raise broken(rule, f"for {agent!r} it raises {error!r}") from error
    if not isinstance(space, gym.Space):
        raise broken(rule, f"for {agent!r} it is {shown(space)}")
    return space


def _state_space(env: Any) -> Space | None:
    # Many games have an attribute of this name, which hides the method.
    if not callable(env.unwrapped.state):
        return None
    try:
        state = as_numbers(env.state())
    except NotImplementedError:
        return None
    if isinstance(declared := getattr(env, "state_space", None), gym.Space):
        return declared
    return None if state is None else gym.spaces.Box(-np.inf, np.inf, state.shape)


class _RandomPlay:
    def __init__(self, game: Game, players: Sequence[Player], episodes: int) -> None:
        self._players = players
        self._observations = [Observations(player.observation) for player in players]
        #: Each seat's return, in each episode.
        self.returns: list[Array] = []
        #: Each seat's reward, at each step.
        self._rewards: list[Array] = []
        #: The seats that were offered masks.
        self.masked: set[int] = set()
        #: What the mover saw, and what it did, always decided what came next.
        self.is_predictable = True
        self.was_truncated = False
        self._outcomes: dict[object, object] = {}
        self._sightings = Counter[object]()
        rng = seeding.generator(0, "survey")
        while len(self.returns) < episodes and len(self._rewards) < _MOST_STEPS:
            self._play(game, rng)

    def _play(self, game: Game, rng: np.random.Generator) -> None:
        _, _, turns, scores = game.reset(seeding.draw_seed(rng))
        self.returns.append(np.array(scores))
        seen = self._note("the start", turns)
        # The last episode is played out, unless it is very long.
        while not all(turn.last for turn in turns) and len(self._rewards) < 2 * _MOST_STEPS:
            moves = game.random_moves(turns, rng)
            turns = game.step(moves)
            seen = self._note((seen[-1], repr(moves)), turns)
            rewards = np.zeros(len(self._players))
            rewards[[turn.seat for turn in turns]] = [turn.reward for turn in turns]
            self._rewards.append(require_finite(rewards, "a reward is"))
            self.returns[-1] += rewards

    def _note(self, cause: object, turns: Sequence[Turn]) -> list[object]:
        self.masked |= {turn.seat for turn in turns if turn.mask is not None}
        self.was_truncated |= any(turn.last and not turn.terminal for turn in turns)
        seen = [self._seen_in(turn) for turn in turns]
        self._sightings.update(x for x, turn in zip(seen, turns, strict=True) if not turn.last)
        self.is_predictable &= self._outcomes.setdefault(cause, seen) == seen
        return seen

    def _seen_in(self, turn: Turn) -> object:
        if turn.last:
            self._encoded(turn)
            return turn.seat, np.sign(turn.reward)
        return turn.seat, hash(self._encoded(turn).tobytes())

    def _encoded(self, turn: Turn) -> Array:
        observations = self._observations[turn.seat]
        try:
            return observations.stack([observations.encode(turn.obs)])
        except AtRow as error:
            error.args = (f"for {self._players[turn.seat].name}, {error}",)
            raise

    def is_small(self) -> bool:
        """The share of observations that came only once estimates that of unseen ones (Good)."""
        counts = list(self._sightings.values())
        return counts.count(1) < _FEW_UNSEEN * sum(counts)

    def has_opposite_rewards(self) -> bool:
        """As in a chase: whenever two players are both paid, one gains and the other loses."""
        for first, second in itertools.combinations(np.sign(self._rewards).T, 2):
            products = first * second
            if (products < 0).any() and not (products > 0).any():
                return True
        return False


def _are_opposed(returns: Array) -> bool:
    totals, varying = returns.sum(axis=1), returns[:, np.ptp(returns, axis=0) > 0]
    if np.allclose(totals, totals[0]) and (varying.size or np.isclose(totals[0], 0)):
        return True
    if len(returns) < _ENOUGH_EPISODES or varying.shape[1] < 2:
        return False
    return bool(np.corrcoef(varying.T).min() < _OPPOSED)


def _sides(returns: Array) -> list[list[int]]:
    sides: dict[object, list[int]] = {}
    for seat, own in enumerate(returns.T):
        sides.setdefault(own.tobytes() if own.any() else seat, []).append(seat)
    return list(sides.values()) if len(sides) > 1 else [[seat] for seat in range(len(returns.T))]
