"""What a policy and a learner are built with: networks, generators and compiled functions."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from twinrl.backends import Backend, Function, Layers, Network, Spec, Tensor
from twinrl.backends.imported.network import ImportedNetwork
from twinrl.backends.layers import Initializer, glorot_uniform
from twinrl.backends.state import Stateful
from twinrl.common.core import seeding
from twinrl.common.core.clock import Clock, LearningRate
from twinrl.common.core.parts import Parts
from twinrl.common.core.protocols import Metrics
from twinrl.common.envs.games.lineup import STATE
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.nets.attention import attention, shared_moments
from twinrl.common.nets.critic_only import PolicyView
from twinrl.common.nets.heads import ValueLayers
from twinrl.common.nets.normalizer import standardised
from twinrl.common.nets.recurrence import Recurrence
from twinrl.common.nets.torsos import Body, HiddenLayers, as_in_torch
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Stateful)


@dataclass(eq=False)
class Builder:
    """What an agent's parts are handed in place of the agent. All that it makes is checkpointed.

    Attributes:
        config: The agent's settings. In a game, its `num_envs` counts each player of each copy.
        env_spec: The environment spec.
        clock: How far the run has come.
        log: Takes a dict of numbers, whose means are logged.
    """

    name: str
    config: Any
    env_spec: EnvironmentSpec
    backend: Backend
    log: Callable[[Metrics], None]
    #: The user's own network.
    body: Body | None = None
    fan_in_init: bool = False
    #: It learns from a dataset alone.
    offline: bool = False
    #: It opens a stored run.
    is_stored: bool = False
    #: It is not going to train, and so needs next to no memory.
    only_plays: bool = False
    #: What sets its networks and generators apart from those of a game's other groups.
    prefix: str = ""

    def __post_init__(self) -> None:
        config, observations = self.config, self.env_spec.observations
        self.parts, self.clock = Parts(), Clock()
        self.lr = LearningRate(config.lr, config.final_lr_scale, config.lr_duration)
        #: Those whose weights are saved, which are all but the targets.
        self.networks: list[Network] = []
        self.frozen: list[Network] = []
        self.targets: list[Network] = []
        #: The network that each of the targets follows.
        self.sources: list[Network] = []
        self.anchors: dict[Network, Network] = {}
        #: It is in a worker, and has made all the networks whose weights are sent there.
        self.is_sealed = False
        self._generators: dict[str, np.random.Generator] = {}
        self.recurrence: Recurrence | None = None
        self.view = None
        keys, group = [*(getattr(config, "critic_only", None) or ())], self.env_spec.group
        if group and group.state is not None:
            keys.append(STATE)
        if keys:
            self.view = PolicyView(observations, keys, config.space_encoding > 1)
        #: Whether the network that is being traced sees the parts of --critic-only.
        self._is_privileged = False
        self.normalizer = None
        if getattr(config, "normalize_obs", False):
            floats = Spec(observations.spec.shape)
            share = partial(shared_moments, observations) if self.body is attention else None
            forward = partial(standardised, share=share)
            self.normalizer = self.make_network("normalizer", forward, floats)
        #: Why only torch can run the user's own network, if that is so.
        self.tied_by = None
        if isinstance(self.body, ImportedNetwork):
            seen = (self.view or self.env_spec).observations
            example = Tensor("input", [], seen.spec.batched(2).resolve(), "float32")
            self.body = fitted = self.body.fitted_to(as_in_torch(seen, example))
            self.tied_by = fitted.tied_by

    def refuse(self, mistake: Exception) -> None:
        """Raise it for a new run. A stored one was trained this way, and must still open."""
        if not self.is_stored:
            raise mistake
        log.warning(f"warning: {mistake}")

    def keep(self, name: str, part: S) -> S:
        return self.parts.keep(name, part)

    def generator(self, purpose: str) -> np.random.Generator:
        if purpose not in self._generators:
            self._generators[purpose] = rng = seeding.generator(
                self.config.seed, self.prefix + purpose
            )
            self.keep(f"generator {purpose}", seeding.GeneratorState(rng))
        return self._generators[purpose]

    def make_network(
        self,
        name: str,
        forward: Callable[..., Tensor],
        *inputs: Spec,
        frozen: bool = False,
        privileged: bool = False,
    ) -> Network:
        if self.is_sealed:
            raise UsageError(
                f"the policy of {self.name} uses the network {name!r}, whose weights would not "
                "reach a collector. Make or use that network in make_policy"
            )
        if self.view:
            forward = self._with_its_view(forward, inputs, privileged)
        name = self.prefix + name
        rng = seeding.generator(self.config.seed, f"weights {name}")
        specs = [spec.batched() for spec in inputs]
        network = self.keep(name, Network(self.backend, name, forward, specs, rng))
        self.networks.append(network)
        if frozen:
            self.frozen.append(network)
        return network

    def _with_its_view(
        self, forward: Callable[..., Tensor], specs: Sequence[Spec], privileged: bool
    ) -> Callable[..., Tensor]:
        """Even a network that reads observations in its own way finds the critic's parts blank."""
        view, obs = self.view, self.env_spec.observations.spec
        assert view

        def viewing(layers: Layers, *inputs: Tensor, **options: Any) -> Tensor:
            seen = [
                view.widen(view.narrow(x)) if spec is obs and not privileged else x
                for x, spec in zip(inputs, specs, strict=False)
            ]
            outer, self._is_privileged = self._is_privileged, privileged
            try:
                return forward(layers, *seen, *inputs[len(seen) :], **options)
            finally:
                self._is_privileged = outer

        return viewing

    def make_target(self, source: Network) -> Network:
        target = self.keep(f"target_{source.name}", source.copy(f"target_{source.name}"))
        self.targets.append(target)
        self.sources.append(source)
        return target

    def make_anchor(self, source: Network) -> Network:
        """A copy of `source` that only the loading of weights moves."""
        anchor = self.keep(f"anchor_{source.name}", source.copy(f"anchor_{source.name}"))
        self.anchors[anchor] = source
        return anchor

    def add_recurrence(self, torso: Body) -> Recurrence | None:
        """If the settings ask for one. The policy then gets its output in place of `obs`."""
        if getattr(self.config, "recurrent", None):
            obs = self.env_spec.observations.spec
            self.recurrence = Recurrence(self.config, obs, torso, self.make_network)
        return self.recurrence

    @property
    def policy_input(self) -> Spec:
        """A row of the `obs` that hooks get: an encoded observation, or the recurrence's output."""
        return Spec((self.recurrence.size,)) if self.recurrence else self.env_spec.observations.spec

    def compile(
        self,
        function: Callable[[Tensor], Any],
        rng: np.random.Generator | None = None,
        *,
        explores: bool = False,
    ) -> Function:
        inputs = {"obs": self.policy_input.batched()}
        acts_on = self.config.num_envs if explores else None
        return Function(self.backend, lambda obs: function(obs), inputs, rng, acts_on)

    def inputs(self, obs: Tensor) -> Tensor:
        floats = self.env_spec.observations.to_float(obs)
        scaled = self.normalizer(floats) if self.normalizer else floats
        return self.view.narrow(scaled) if self.view and not self._is_privileged else scaled

    def hidden_layers(self, layers: Layers, init: Initializer = glorot_uniform) -> HiddenLayers:
        observations = self.env_spec.observations
        if self.view and not self._is_privileged:
            observations = self.view.observations
        return HiddenLayers(layers, self.config, observations, self.body, init, self.fan_in_init)

    def make_q_network(self, network: Callable[..., Tensor] | None = None) -> Network:
        """Make the network of action values, behind a recurrent layer if the settings have one.

        `network` is as `QAgent.network`, and by default the same. A call of the result takes the
        options `noise=False`, and `features=True` for the torso's output.
        """

        def value_layers(layers: Layers, noise: bool, follows_recurrence: bool) -> ValueLayers:
            hidden, size = self.hidden_layers(layers), self.env_spec.num_actions
            return ValueLayers(hidden, self.config, size, noise, follows_recurrence)

        def torso(layers: Layers, obs: Tensor) -> Tensor:
            return value_layers(layers, False, False).torso(self.inputs(obs))

        def forward(
            layers: Layers, obs: Tensor, noise: bool = True, features: bool = False, **options: Any
        ) -> Tensor:
            net = value_layers(layers, noise, self.recurrence is not None)
            x = obs if self.recurrence else self.inputs(obs)
            if features:
                return net.torso(x)
            return network(net, x, **options) if network else net.head(net.torso(x))

        self.add_recurrence(torso)
        return self.make_network("q_func", forward, self.policy_input)
