"""What an algorithm builds with: networks, generators and compiled functions."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Backend, Function, Network, Spec, Tensor, Update
from twinrl.backends.state import State, Stateful
from twinrl.common.agents import mistakes
from twinrl.common.agents.acting import Acting
from twinrl.common.agents.optimization import OptimizerConfig
from twinrl.common.core import seeding
from twinrl.common.core.parts import Parts
from twinrl.common.nets.bodies import find_body
from twinrl.common.nets.torsos import Body
from twinrl.errors import UsageError

S = TypeVar("S", bound=Stateful)
T = TypeVar("T")


class Building(Acting):
    """The part of `Agent` that holds its parts. Those made or kept here belong to its state."""

    backend: Backend
    config: OptimizerConfig
    #: The settings that the user chose.
    _given: dict[str, Any]

    def _start_without_parts(self) -> None:
        self._parts = Parts()
        #: Those whose weights are saved, which are all but the targets.
        self.networks: list[Network] = []
        #: Those that `build_policy` made.
        self.policy_networks: list[Network] = []
        self._frozen: list[Network] = []
        self._targets: list[tuple[Network, Network]] = []

    def keep(self, name: str, part: S) -> S:
        """Return `part`, whose `state()` checkpoints now hold under `name`."""
        return self._parts.keep(name, part)

    def parts(self, kind: type[T]) -> list[T]:
        return self._parts.of_type(kind)

    @property
    def named_parts(self) -> dict[str, Stateful]:
        return self._parts.by_name

    def generator(self, purpose: str) -> np.random.Generator:
        """A random generator for `purpose`, seeded from the run and saved in checkpoints."""
        return self._parts.generator(self.config.seed, purpose)

    def make_network(
        self, name: str, forward: Callable[..., Tensor], *inputs: Spec, frozen: bool = False
    ) -> Network:
        """Make a network `name` from `forward`, as in `Network`. The `inputs` describe one row.

        One that a loss's gradient reaches must be trained by some update, unless it is `frozen`.
        """
        rng = seeding.generator(self.config.seed, f"weights {name}")
        specs = [spec.batched() for spec in inputs]
        network = self.keep(name, Network(self.backend, name, forward, specs, rng))
        self.networks.append(network)
        if frozen:
            self._frozen.append(network)
        return network

    def _refuse_untrained_networks(self) -> None:
        updates = [*self.parts(Update), *(x for x in vars(self).values() if isinstance(x, Update))]
        reached = {node for x in updates for node in x.graph.reached_by_gradient("loss")}
        untrained = reached - {parameter for x in updates for parameter in x.trained}
        for network in self.networks:
            own = (p for p in network.parameters.values() if p.trainable)
            if network not in self._frozen and not untrained.isdisjoint(own):
                problem = (
                    f"a loss of {self.name} uses the network {network.name!r}, which no update "
                    "trains. Build its layers inside a network that is trained, or give "
                    "make_network frozen=True if it is to stay as it is"
                )
                mistakes.refuse(UsageError(problem))

    def make_target(self, source: Network) -> Network:
        """Make a target network, which starts as a copy of `source`."""
        target = self.keep(f"target_{source.name}", source.copy(f"target_{source.name}"))
        self._targets.append((target, source))
        return target

    def move_targets(self, tau: float) -> None:
        """Move every target network a fraction `tau` of the way to its source."""
        for target, source in self._targets:
            target.follow(source, tau)

    def compile(
        self,
        function: Callable[[Tensor], Any],
        rng: np.random.Generator | None = None,
        *,
        explores: bool = False,
    ) -> Function:
        """Compile a `function` of a batch of observations. `rng` draws its noise.

        One that `explores` is called at every step, and so is covered by --compile.
        """
        inputs = {"obs": self.policy_input.batched()}
        acts_on = self.config.num_envs if explores else None
        return Function(self.backend, lambda obs: function(obs), inputs, rng, acts_on)

    def body(self, name: str | None) -> Body | None:
        """The user's own network, given the `network` setting."""
        given = self._given.get("network")
        return find_body(given if callable(given) else name) if name else None

    def state(self) -> State:
        return self._parts.state()

    def load_state(self, state: State) -> None:
        self._parts.load_state(state)
