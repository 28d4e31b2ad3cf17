"""Policies as distributions over actions, inside a graph."""

import itertools
import math
from collections.abc import Sequence

from twinrl.backends import Tensor, ops

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
#: The logit of an illegal action. It is finite, so that its share of the entropy is 0 and not NaN.
_NEVER = -1e9


class Categorical:
    """The softmax of (batch, actions) `logits` over the actions that `mask` allows.

    Attributes:
        log_probs: Each action's log-probability. That of an illegal one is about -1e9.
    """

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        self.log_probs = ops.log_softmax(ops.where(mask, logits, _NEVER))

    def log_prob(self, action: Tensor) -> Tensor:
        """The log-probability of each row's `action`."""
        return ops.take(self.log_probs, action)

    def entropy(self) -> Tensor:
        """That of each row."""
        return -(ops.exp(self.log_probs) * self.log_probs).sum(axis=1)

    def kl(self, other: "Categorical") -> Tensor:
        """Each row's divergence from `other`, which has the same mask."""
        return (ops.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum(axis=1)


class Gaussian:
    """Independent dimensions around `mean`. `log_std` may have one row for the whole batch."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def log_prob(self, action: Tensor) -> Tensor:
        """The log-density of each row's `action`."""
        return self._log_density((action - self.mean) * ops.exp(-self.log_std))

    def entropy(self) -> Tensor:
        total = (self.log_std + (0.5 + _LOG_ROOT_2PI)).sum(axis=1)
        return ops.broadcast_to(total, self.mean.shape[:1])

    def kl(self, other: "Gaussian") -> Tensor:
        """Each row's divergence from `other`."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * ops.exp(-other.log_std)
        return (0.5 * ops.square(distance) + (0.5 * ops.exp(2 * log_ratio) - 0.5 - log_ratio)).sum(
            axis=1
        )

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """Return the tanh of a sample, and its log-probability. Gradients pass through both."""
        noise = ops.normal(self.mean.shape)
        x = self.mean + ops.exp(self.log_std) * noise
        # log(1 - tanh(x)²), in a form that stays exact where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - x - ops.softplus(-2 * x))
        return ops.tanh(x), self._log_density(noise) - log_slope.sum(axis=1)

    def _log_density(self, standard: Tensor) -> Tensor:
        return (-0.5 * ops.square(standard) - (self.log_std + _LOG_ROOT_2PI)).sum(axis=1)


class Joint:
    """Independent choices with the given numbers of options, and then a Gaussian if there is one.

    An action holds the number of each choice's option, followed by the Gaussian's values.
    """

    def __init__(
        self, outputs: Tensor, mask: Tensor, choices: Sequence[int], log_std: Tensor | None
    ) -> None:
        self._batch, self._num_choices = outputs.shape[0], len(choices)
        #: Neighbouring choices of one size are one batch, so that a hundred switches stay cheap.
        self._groups: list[tuple[slice, Categorical]] = []
        output = choice = 0
        for size, equal in itertools.groupby(choices):
            count = len(list(equal))
            own = slice(output, output + count * size)
            group = Categorical(outputs[:, own].reshape(-1, size), mask[:, own].reshape(-1, size))
            self._groups.append((slice(choice, choice + count), group))
            output, choice = own.stop, choice + count
        self._gaussian = None if log_std is None else Gaussian(outputs[:, output:], log_std)

    def log_prob(self, action: Tensor) -> Tensor:
        terms = [x.log_prob(ops.floor(action[:, own]).reshape(-1)) for own, x in self._groups]
        if self._gaussian:
            terms.append(self._gaussian.log_prob(action[:, self._num_choices :]))
        return self._total(terms)

    def entropy(self) -> Tensor:
        terms = [group.entropy() for _, group in self._groups]
        return self._total([*terms, self._gaussian.entropy()] if self._gaussian else terms)

    def kl(self, other: "Joint") -> Tensor:
        pairs = zip(self._groups, other._groups, strict=True)
        terms = [own.kl(theirs) for (_, own), (_, theirs) in pairs]
        if self._gaussian and other._gaussian:
            terms.append(self._gaussian.kl(other._gaussian))
        return self._total(terms)

    def _total(self, terms: Sequence[Tensor]) -> Tensor:
        return ops.concatenate([term.reshape(self._batch, -1) for term in terms], 1).sum(axis=1)
