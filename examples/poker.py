"""Kuhn and Leduc poker as PettingZoo games, and the exact exploitability of a run in them.

twinrl ppo --env examples.poker:Kuhn --logdir logs/kuhn
python examples/poker.py logs/kuhn
"""

import functools
import itertools
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

import twinrl

FOLD, CALL, RAISE = range(3)
PLAYERS = ("first", "second")
_RANKS = "JQK"


class Rules(NamedTuple):
    #: Each card's rank.
    deck: tuple[int, ...]
    #: The size of a bet in each round. A public card comes before the second.
    bets: tuple[int, ...]
    most_raises: int


class Hand(NamedTuple):
    rules: Rules
    #: The two players' cards, and then the public one.
    cards: tuple[int, ...]
    rounds: tuple[tuple[int, ...], ...] = ((),)
    paid: tuple[int, int] = (1, 1)
    #: The first player's winnings, once it is over.
    result: int | None = None

    @property
    def mover(self) -> int:
        return len(self.rounds[-1]) % 2

    @property
    def legal(self) -> list[bool]:
        can_raise = self.rounds[-1].count(RAISE) < self.rules.most_raises
        return [self.paid[0] != self.paid[1], True, can_raise]

    def after(self, action: int) -> "Hand":
        if action == FOLD:
            return self._replace(result=self.paid[1] if self.mover else -self.paid[0])
        *earlier, now = self.rounds
        stake = max(self.paid) + (action == RAISE) * self.rules.bets[len(earlier)]
        paid = (self.paid[0], stake) if self.mover else (stake, self.paid[1])
        hand = self._replace(rounds=(*earlier, (*now, action)), paid=paid)
        if action == RAISE or not now:
            return hand
        if len(self.rounds) < len(self.rules.bets):
            return hand._replace(rounds=(*hand.rounds, ()))
        # A pair beats any single card. In Kuhn poker there can be none.
        first, second = ((card == self.cards[2], card) for card in self.cards[:2])
        return hand._replace(result=stake * ((first > second) - (first < second)))

    def view(self, seat: int) -> tuple[Any, ...]:
        """All that a player knows."""
        return self.cards[seat], self.cards[2] if len(self.rounds) > 1 else None, self.rounds

    def observation(self, seat: int) -> dict[str, np.ndarray]:
        seen = _encoded(self.rules, *self.view(seat))
        return {"observation": seen, "action_mask": np.array(self.legal, np.int8)}


@functools.cache
def _encoded(rules: Rules, own: int, public: int | None, rounds: Any) -> np.ndarray:
    cards = np.zeros((2, len(_RANKS)), np.int8)
    cards[0, own] = 1
    if public is not None:
        cards[1, public] = 1
    bets = np.zeros((len(rules.bets), rules.most_raises + 2, 2), np.int8)
    for number, actions in enumerate(rounds):
        for place, action in enumerate(actions):
            bets[number, place, action - CALL] = 1
    return np.concatenate([cards.ravel(), bets.ravel()])


class Poker(AECEnv):
    metadata: ClassVar = {"render_modes": ["ansi"]}
    possible_agents: ClassVar = list(PLAYERS)
    rules: Rules

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        example = Hand(self.rules, (0, 1, 2)).observation(0)
        self._seen = spaces.Dict({key: spaces.MultiBinary(len(x)) for key, x in example.items()})
        self._actions = spaces.Discrete(3)

    def observation_space(self, agent: str) -> spaces.Dict:
        return self._seen

    def action_space(self, agent: str) -> spaces.Discrete:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.hand = Hand(self.rules, tuple(random.Random(seed).sample(self.rules.deck, 3)))
        self.agents, self.agent_selection = list(PLAYERS), PLAYERS[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(PLAYERS, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(PLAYERS, False) for _ in range(2))
        self.infos = {player: {} for player in PLAYERS}

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return self.hand.observation(PLAYERS.index(agent))

    def step(self, action: int | None) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.hand = hand = self.hand.after(action)
        self.agent_selection = PLAYERS[hand.mover]
        if hand.result is not None:
            self.rewards = {PLAYERS[0]: hand.result, PLAYERS[1]: -hand.result}
            self.terminations = dict.fromkeys(PLAYERS, True)
            self._accumulate_rewards()

    def render(self) -> str:
        """What the player who is to move may know, and both cards at the end."""
        own, public, _ = self.hand.view(self.hand.mover)
        cards = self.hand.cards[:2] if self.hand.result is not None else [own]
        table = "" if public is None else f", on the table: {_RANKS[public]}"
        held = " and ".join(_RANKS[card] for card in cards)
        return f"held: {held}{table}, stakes: {self.hand.paid} (0 folds, 1 calls, 2 raises)"

    def close(self) -> None:
        pass


class Kuhn(Poker):
    rules = Rules(deck=(0, 1, 2), bets=(1,), most_raises=1)


class Leduc(Poker):
    rules = Rules(deck=(0, 0, 1, 1, 2, 2), bets=(2, 4), most_raises=2)


def exploitability(rules: Rules, probabilities: Callable[..., np.ndarray]) -> float:
    """What a best response wins, as a mean over the two seats.

    `probabilities(obs, player=)` is a policy, such as an agent's `action_probabilities`.
    """
    deals = [Hand(rules, cards) for cards in itertools.permutations(rules.deck, 3)]
    known: dict[object, np.ndarray] = {}

    def policy(hand: Hand) -> np.ndarray:
        if (view := hand.view(hand.mover)) not in known:
            known[view] = probabilities(hand.observation(hand.mover), player=PLAYERS[hand.mover])
        return known[view]

    def best(seat: int, hands: list[tuple[Hand, float]]) -> float:
        """The hands have the same bets, and each its chance of coming about."""
        first = hands[0][0]
        if first.result is not None:
            return (1, -1)[seat] * sum(hand.result * chance for hand, chance in hands)
        actions = [action for action in range(3) if first.legal[action]]
        if first.mover != seat:
            return sum(
                best(seat, [(hand.after(x), chance * policy(hand)[x]) for hand, chance in hands])
                for x in actions
            )
        alike = defaultdict(list)
        for hand, chance in hands:
            alike[hand.view(seat)].append((hand, chance))
        return sum(
            max(best(seat, [(hand.after(x), chance) for hand, chance in own]) for x in actions)
            for own in alike.values()
        )

    start = functools.partial(best, hands=[(hand, 1 / len(deals)) for hand in deals])
    return float(start(0) + start(1)) / 2


if __name__ == "__main__":
    for run in sys.argv[1:]:
        agent = twinrl.load(run)
        found = exploitability(agent.make_env().rules, agent.action_probabilities)
        print(f"{run}: exploitability {found:.4f}")
