"""PettingZoo's two interfaces as a `Game`, with the checks of their rules."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from twinrl.common.core.values import shown
from twinrl.common.envs.games.game import Game, Turn, as_reward, broken
from twinrl.common.envs.simulators.layers import is_game

_BY_AGENT = ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos")
_STEP_RETURNS = ("observations", "rewards", "terminations", "truncations", "infos")


def game_type(env: Any) -> type[Game]:
    return TurnGame if is_game(env, "AECEnv") else ParallelGame


class TurnGame(Game):
    """An `AECEnv`."""

    def _begin(self, seed: int) -> list[Turn]:
        #: What `rewards` has given each player since its latest move.
        self._earned: dict[Any, float] = {}
        self._reset_env(seed=seed)
        self._holder = _holder_of_attributes(self.env)
        return self._next_turns(has_stepped=False)

    def step(self, actions: Sequence[Any]) -> list[Turn]:
        self._earned[self._mover] = 0.0
        self._step_env(actions[0])
        return self._next_turns(has_stepped=True)

    def _next_turns(self, has_stepped: bool) -> list[Turn]:
        """Those of any players that leave, and then that of the next one to move."""
        env, holder, earned, turns = self.env, self._holder, self._earned, []
        try:
            for agent, reward in holder.rewards.items() if has_stepped else ():
                if reward is not None and agent in earned:
                    earned[agent] += as_reward(reward)
            while agents := holder.agents:
                self._mover = agent = holder.agent_selection
                if agent not in agents:
                    raise broken("agent_selection is one of agents", f"it is {agent!r}")
                state = self._state() if self._central_state else None
                turns.append(turn := self._turn(agent, env.last(), state))
                if turn.reward != earned.get(agent, turn.reward):
                    _require_same_reward(agent, turn.reward, earned[agent])
                if not turn.last:
                    return turns
                self._step_env(None)
                if agent in holder.agents:
                    raise broken(
                        "step(None) removes an agent that is done, as _was_dead_step does",
                        f"{agent!r} is still in agents",
                    )
        except (AttributeError, KeyError):
            self._require_attributes()
            raise
        if vanished := [agent for agent, has_left in self._has_left.items() if not has_left]:
            raise broken(
                "an agent leaves agents only through step(None), once it is done",
                f"{vanished[0]!r} left without that turn",
            )
        return turns

    def _require_attributes(self) -> None:
        for name in ("agents", "agent_selection", *_BY_AGENT):
            if not hasattr(self.env, name):
                raise broken(f"reset sets {name}", "it is missing")
        for name in _BY_AGENT:
            if missing := [x for x in self.env.agents if x not in getattr(self.env, name)]:
                raise broken(f"{name} has an entry for each of agents", f"it lacks {missing[0]!r}")

    def _observations(self) -> Mapping[Any, Any]:
        return {agent: self.env.observe(agent) for agent in self.env.agents}


def _holder_of_attributes(env: Any) -> Any:
    """The game beneath those of PettingZoo's wrappers that would only pass a read on.

    Through the usual three, reading one attribute takes a thirtieth as long as a whole move.
    """
    while type(env).__module__.startswith("pettingzoo.utils.wrappers."):
        if not vars(env).keys().isdisjoint(("agents", "agent_selection", "rewards")):
            break
        env = env.env
    return env


def _require_same_reward(agent: Any, given: float, earned: float) -> None:
    if math.isfinite(given) and not math.isclose(given, earned, rel_tol=1e-4, abs_tol=1e-5):
        raise broken(
            "last() gives the sum of an agent's rewards since its move",
            f"it gives {agent!r} {given:g}, but rewards add up to {earned:g}. In step, set the "
            "mover's _cumulative_rewards to 0, set every agent's rewards, and then call "
            "_accumulate_rewards()",
        )


class ParallelGame(Game):
    """A `ParallelEnv`."""

    def _begin(self, seed: int) -> list[Turn]:
        self._movers: list[Any] = []
        self._seen: Mapping[Any, Any] = {}
        observations, infos = _dicts(self._reset_env(seed=seed), "reset", ("observations", "infos"))
        return self._turns(observations, {}, {}, {}, infos)

    def step(self, actions: Sequence[Any]) -> list[Turn]:
        result = self._step_env(dict(zip(self._movers, actions, strict=True)))
        outputs = _dicts(result, "step", _STEP_RETURNS)
        for name, output in zip(_STEP_RETURNS[1:4], outputs[1:4], strict=True):
            if missing := [agent for agent in self._movers if agent not in output]:
                raise broken(
                    f"step returns {name} for each agent that moved", f"it lacks {missing[0]!r}"
                )
        return self._turns(*outputs)

    def _turns(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, Any],
        terminations: Mapping[Any, Any],
        truncations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
    ) -> list[Turn]:
        if (live := getattr(self.env, "agents", None)) is None:
            raise broken("reset sets agents", "it is missing")
        present, earlier = dict.fromkeys([*self._movers, *live]), self._seen
        self._seen, turns = observations, []
        state = self._state() if self._central_state else None
        for agent in present:
            ends = terminations.get(agent, False), truncations.get(agent, False)
            # Nothing is learnt from what follows a termination, so some games leave that out.
            obs = observations.get(agent, earlier.get(agent) if ends[0] else None)
            if obs is None:
                raise broken("every live agent gets an observation", f"{agent!r} has none")
            outputs = obs, rewards.get(agent, 0.0), *ends, infos.get(agent, {})
            turns.append(turn := self._turn(agent, outputs, state))
            if turn.last == (agent in live):
                found = "is done, but is still there" if turn.last else "is gone, but is not done"
                rule = "agents holds just those that are not terminated or truncated"
                raise broken(rule, f"{agent!r} {found}")
        if len(rewards) > len(self._movers):
            for agent in rewards.keys() - present.keys():
                if as_reward(rewards[agent]):
                    raise broken("only live agents get rewards", f"{agent!r} gets one")
        self._movers = [agent for agent in present if not self._has_left[agent]]
        return turns

    def _observations(self) -> Mapping[Any, Any]:
        return self._seen


def _dicts(result: Any, method: str, names: Sequence[str]) -> Sequence[Mapping[Any, Any]]:
    rule = f"{method} returns the dicts ({', '.join(names)})"
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise broken(rule, f"it returned {shown(result)}")
    for name, output in zip(names, result, strict=True):
        if not isinstance(output, dict | Mapping):
            raise broken(rule, f"its {name} are {shown(output)}")
    return result
