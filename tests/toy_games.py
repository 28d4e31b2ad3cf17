"""Small PettingZoo games, whose steps can be worked out by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

CLOCK, COIN = spaces.Box(0, 100, (1,)), spaces.Discrete(2)
TICTACTOE = "pettingzoo.classic.tictactoe_v3:env"


class Relay(AECEnv):
    """All see how many moves have been made. Each line is a mover and what its move brings."""

    script = (
        ("a", {"rewards": {"a": 1, "b": 100}}),
        ("a", {"rewards": {"a": 2}}),
        ("b", {"rewards": {"a": 4, "b": 8}, "joins": "c"}),
        ("c", {"rewards": {"a": 16, "b": 32}, "terminated": "b"}),
        ("a", {"rewards": {"c": 64}, "terminated": "c", "truncated": "a"}),
    )

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["a", "b", "c"]

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.clock = [], 0, np.zeros(1, np.float32)
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join("a")
        self.join("b")
        self.agent_selection = "a"

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {"action_mask": np.arange(3) == self.moves % 3}

    def observe(self, agent):
        return self.clock

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        assert action == self.moves % 3
        effects = self.script[self.moves][1]
        self.moves += 1
        self.clock[:] = self.moves
        if "joins" in effects:
            self.join(effects["joins"])
        for agent in self.agents:
            self.infos[agent]["action_mask"][:] = np.arange(3) == self.moves % 3
            self.terminations[agent] = effects.get("terminated") == agent
            self.truncations[agent] = effects.get("truncated") == agent
        self.pay(mover, effects["rewards"])
        self.agent_selection = self.script[self.moves % len(self.script)][0]
        self._deads_step_first()

    def pay(self, mover, rewards):
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: rewards.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()


class Party(ParallelEnv):
    """ "a" leaves after 1 step and "c" comes after 2. At 3, time is up. A reward is 10 t + seat."""

    stays = {"a": (0, 1), "b": (0, 3), "c": (2, 3)}  # noqa: RUF012

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["a", "b", "c"]

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return COIN

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        return {x: np.zeros(1, np.float32) for x in self.agents}, {x: {} for x in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        present = [x for x, (start, end) in self.stays.items() if start <= self.time <= end]
        self.agents = [x for x in present if self.time < self.stays[x][1]]
        return (
            {x: np.full(1, self.time, np.float32) for x in present},
            {x: 10 * self.time + "abc".index(x) for x in present},
            {x: x == "a" for x in present},
            dict.fromkeys(present, self.time == 3),
            {x: {} for x in present},
        )


class Signals(ParallelEnv):
    """Each is paid for naming the number that it is shown: by a choice, or on a dial."""

    def __init__(self, kinds=("choice", "choice"), length=3, has_state=True):
        self.metadata, self.length, self.has_state, self.bonus = {}, length, has_state, 0
        self.kinds = {f"p{number}": kind for number, kind in enumerate(kinds)}
        self.possible_agents = list(self.kinds)

    def observation_space(self, agent):
        if self.kinds[agent] == "picture":
            return spaces.Box(0, 255, (5, 5, 1), np.uint8)
        return spaces.Discrete(4 if self.kinds[agent] == "wide" else 3)

    def action_space(self, agent):
        if self.kinds[agent] == "dial":
            return spaces.Box(0, 2, (1,))
        return spaces.MultiDiscrete([3, 2]) if self.kinds[agent] == "pair" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, list(self.kinds)
        return self.show(), {x: {} for x in self.kinds}

    def show(self):
        self.numbers = dict(
            zip(self.kinds, self.rng.integers(3, size=len(self.kinds)), strict=True)
        )
        return {
            x: np.full((5, 5, 1), 100 * n, np.uint8) if self.kinds[x] == "picture" else n
            for x, n in self.numbers.items()
        }

    def step(self, actions):
        error = sum(abs(np.ravel(actions[x])[0] - n) for x, n in self.numbers.items())
        self.time += 1
        self.agents = self.agents if self.time < self.length else []
        outputs = self.bonus - float(error), False, not self.agents, {}
        return self.show(), *(dict.fromkeys(self.kinds, x) for x in outputs)

    def state(self):
        return np.array([self.time, 7.0]) if self.has_state else super().state()


class Pennies(ParallelEnv):
    """ "even" wins 1 if the coins match, and loses 1 otherwise."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["even", "odd"]

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return COIN

    def reset(self, seed=None, options=None):
        self.agents = ["even", "odd"]
        return {"even": 0, "odd": 0}, {"even": {}, "odd": {}}

    def step(self, actions):
        won, self.agents = 1 if actions["even"] == actions["odd"] else -1, []
        seen, *ends = (dict.fromkeys(actions, x) for x in (0, True, False, {}))
        return seen, {"even": won, "odd": -won}, *ends


class Stakes(Pennies):
    """Whoever alone plays 0 wins 1 in three episodes of four, and loses 9 in the fourth."""

    def reset(self, seed=None, options=None):
        self.prize = np.random.default_rng(seed).choice([1, 1, 1, -9])
        return super().reset()

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        won = self.prize * (actions["odd"] - actions["even"])
        return seen, {"even": won, "odd": -won}, *rest


def steps_of(agent, count):
    """Train for so many steps, and return each that the learners were given as a dict."""
    rows, add = [], agent.trainer.learner.add
    names = "env", "obs", "mask", "action", "reward", "next_obs", "first", "terminal", "last"

    def note(steps):
        columns = [getattr(steps, name).tolist() for name in names]
        rows.extend(dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
        add(steps)

    agent.trainer.learner.add = note
    agent.train(count, quiet=True)
    return rows
