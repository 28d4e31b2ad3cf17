"""Policies that sample a distribution over actions."""

import math
from collections.abc import Callable

import numpy as np

from twinrl.backends import Function, Network, Spec, Tensor, ops
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.actions import (
    CompositeActions,
    ContinuousActions,
    greedy_choices,
    random_legal,
)
from twinrl.common.core.batches import on_any_batch
from twinrl.common.policies.deterministic import Deterministic
from twinrl.common.policies.exploration import correlated_noise
from twinrl.common.policies.greedy import greedy
from twinrl.common.policies.policy import NOTHING, Decision, Mode, Policy

#: Of a squashed Gaussian.
LOG_STD_RANGE = (-20, 2)
ACTED_OUTPUTS = "acted_outputs"
# SciPy's would add 20 MB to every run.
_erf = np.vectorize(math.erf, [np.float32])


class Stochastic(Policy):
    """Samples a softmax for each discrete choice, and a Gaussian for the continuous numbers.

    Args:
        builder: The agent's.
        actor: From a batch of observations to any logits, followed by any means.
        log_std: For continuous actions, a network without inputs.
        evaluate_greedy: Whether an evaluation takes the likeliest action, and not a sample.
        notes_outputs: Whether steps get the extra `acted_outputs`: the logits, means and standard
            deviations that their actions were drawn from.
    """

    def __init__(
        self,
        builder: Builder,
        actor: Callable[[Tensor], Tensor],
        log_std: Network | None = None,
        evaluate_greedy: bool = True,
        notes_outputs: bool = False,
    ) -> None:
        self._actor, self._log_std, self._evaluate_greedy = actor, log_std, evaluate_greedy
        self._actions = actions = builder.env_spec.actions
        self._num_logits = actions.size - actions.num_continuous
        if notes_outputs:
            self.extras = {ACTED_OUTPUTS: Spec((actions.size + actions.num_continuous,))}
        self._notes_outputs = notes_outputs
        self._rng = None if builder.offline else builder.generator("exploration")
        self._correlated = correlated_noise(builder)
        self._outputs = builder.compile(self._traced_outputs, explores=not builder.offline)

    def _traced_outputs(self, obs: Tensor) -> Tensor:
        """Any logits, and then any means followed by their standard deviations."""
        outputs = self._actor(obs)
        if not self._log_std:
            return outputs
        std = ops.exp(self._log_std())
        return ops.concatenate([outputs, ops.broadcast_to(std, (obs.shape[0], std.size))], 1)

    def means(self, obs: Array) -> Array:
        means: Array = self._outputs(obs=obs)[:, self._num_logits : self._actions.size]
        return means

    def act(self, obs: Array, mask: Array, state: Array, mode: Mode) -> Decision:
        if mode.kind == "explore":
            noise = self._correlated.draw() if self._correlated else None
            outputs = self._outputs(obs=obs)
            extras = {ACTED_OUTPUTS: outputs} if self._notes_outputs else NOTHING
            return Decision(self._choose(outputs, mask, self._rng, noise), state, extras)
        outputs = on_any_batch(self._outputs, obs)
        if mode.kind == "evaluate" and not self._evaluate_greedy:
            rows = [self._choose(outputs[[i]], mask[[i]], rng) for i, rng in enumerate(mode.rngs)]
            return Decision(np.concatenate(rows), state)
        return Decision(
            self._choose(outputs, mask, mode.rngs[0] if mode.kind == "sample" else None), state
        )

    def _choose(
        self,
        outputs: Array,
        mask: Array,
        rng: np.random.Generator | None,
        noise: Array | None = None,
    ) -> Array:
        """Sample actions or, without a generator, take the likeliest."""
        actions, split = self._actions, self._num_logits
        logits = outputs[:, :split] if self._log_std else outputs
        if rng and actions.choices:
            # The largest of logits plus Gumbel noise is a sample of their softmax.
            logits = logits.astype(np.float64) + rng.gumbel(size=logits.shape)
        if actions.kind == "discrete":
            return greedy(logits, mask)
        means = outputs[:, split : actions.size]
        if rng and self._log_std:
            if noise is None:
                noise = rng.standard_normal(means.shape, np.float32)
            means = means + outputs[:, actions.size :] * noise
        if not actions.choices:
            return means
        chosen = greedy_choices(logits, mask[:, :split], actions.choices)
        return np.concatenate([chosen, means], axis=1, dtype=np.float32)

    def random_actions(self, mask: Array) -> Array:
        """For one discrete choice."""
        assert self._rng
        return random_legal(mask, self._rng)

    def probabilities(self, obs: Array, mask: Array) -> list[Array]:
        logits = on_any_batch(self._outputs, obs)[:, : self._num_logits]
        legal = np.where(mask[:, : self._num_logits], logits, -np.inf)
        ends = np.cumsum(self._actions.choices)
        weights = [np.exp(x - x.max(axis=1)[:, None]) for x in np.split(legal, ends[:-1], axis=1)]
        return [x / x.sum(axis=1)[:, None] for x in weights]

    def export(self, obs: Tensor) -> dict[str, Tensor]:
        actions, outputs, split = self._actions, self._actor(obs), self._num_logits
        if not self._log_std:
            return {"logits": outputs}
        assert isinstance(actions, ContinuousActions | CompositeActions)
        numbers = actions.decode_in_graph(outputs[:, split:])
        if not actions.choices:
            return {"action": numbers}
        return {"logits_and_action": ops.concatenate([outputs[:, :split], numbers], axis=1)}


class SquashedGaussian(Deterministic):
    """SAC's policy: the tanh of a Gaussian. `actor` gives its means and log standard deviations."""

    def __init__(
        self,
        builder: Builder,
        actor: Network,
        traced_sample: Callable[[Tensor], Tensor],
        best_action: Callable[[Tensor], Tensor],
        noisy_actions: Callable[[Array], Array],
        best_actions: Function,
    ) -> None:
        super().__init__(builder, best_action, noisy_actions, best_actions)
        self._correlated = correlated_noise(builder)
        rng = builder.generator("exploration")
        self._samples = builder.compile(traced_sample, rng, explores=not self._correlated)
        self._outputs = builder.compile(actor, explores=bool(self._correlated))

    def exploring_sample(self, obs: Array) -> Array:
        if self._correlated:
            return _squashed(self._outputs(obs=obs), self._correlated.draw())
        actions: Array = self._samples(obs=obs)
        return actions

    def sample(self, obs: Array, best: Array, rng: np.random.Generator) -> Array:
        return _squashed(
            on_any_batch(self._outputs, obs), rng.standard_normal(best.shape, np.float32)
        )

    def random_actions(self, mask: Array) -> Array:
        if not self._correlated:
            return super().random_actions(mask)
        # The normal distribution's own CDF makes it uniform.
        actions: Array = _erf(self._correlated.draw() / math.sqrt(2))
        return actions


def _squashed(outputs: Array, noise: Array) -> Array:
    mean, log_std = np.split(outputs, 2, axis=1)
    actions: Array = np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)
    return actions
