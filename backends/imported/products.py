"""torch's products of tensors: `einsum`, and the weights of attention."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twinrl.backends import ops
from twinrl.backends.imported.masks import both, broadcast, is_mask
from twinrl.backends.tensor import Tensor
from twinrl.errors import UsageError

_LOWEST = float(np.finfo(np.float32).min)


class _Term(NamedTuple):
    """A tensor, with a letter for each of its axes."""

    x: Tensor
    letters: str

    def size(self, letter: str) -> int:
        return self.x.shape[self.letters.index(letter)]

    def ordered(self, letters: Sequence[str]) -> Tensor:
        """Summed over its other axes."""
        x = self.x
        for axis in reversed(range(x.ndim)):
            if self.letters[axis] not in letters:
                x = x.sum(axis)
        kept = [letter for letter in self.letters if letter in letters]
        return x if kept == list(letters) else x.transpose(*map(kept.index, letters))


def einsum(equation: str, *operands: Any) -> Tensor:
    tensors = operands[0] if isinstance(operands[0], tuple) else operands
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms, spare = [], "0123456789"
    for x, letters in zip(tensors, given.split(","), strict=True):
        # Digits stand for the axes of an ellipsis, counted from its end.
        letters = letters.replace("...", spare[: x.ndim - len(letters) + 3][::-1])
        if not x.ndim == len(letters) == len(set(letters)):
            raise UsageError(f"{equation} needs another letter for each axis of {x.shape}")
        terms.append(_Term(x.to_float(), letters))
    used = "".join(term.letters for term in terms)
    if not arrow:
        result = "..." + "".join(sorted(x for x in used if used.count(x) == 1 and x.isalpha()))
    result = result.replace("...", "".join(x for x in reversed(spare) if x in used))
    product, *waiting = terms
    while waiting:
        term = waiting.pop(0)
        product = _multiply(product, term, result + "".join(x.letters for x in waiting))
    return product.ordered(result)


def _multiply(a: _Term, b: _Term, needed: str) -> _Term:
    """As one product of matrices, so that nothing larger than the result is ever held."""
    shared = [x for x in a.letters if x in b.letters]
    batch, summed = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in t.letters if x in needed and x not in shared] for t in (a, b))
    inner = math.prod(map(a.size, summed))
    if [*map(a.size, summed)] != [*map(b.size, summed)]:
        raise UsageError(f"the axes {''.join(summed)} differ in {a.x.shape} and {b.x.shape}")
    left = a.ordered(batch + rows + summed).reshape(*map(a.size, batch), -1, inner)
    right = b.ordered(batch + summed + columns).reshape(*map(b.size, batch), inner, -1)
    product = ops.matmul(left, right)
    shape = (*product.shape[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Term(product.reshape(*shape), "".join(batch + rows + columns))


def attention_weights(
    query: Tensor, key: Tensor, masks: Sequence[Tensor], scale: float | None = None
) -> Tensor:
    """A mask is true where a key is left out, or else is added to the scores.

    A query that is left with no key has zeros, as in `scaled_dot_product_attention`.
    """
    swapped = key.transpose(*range(key.ndim - 2), key.ndim - 1, key.ndim - 2)
    scores = ops.matmul(
        *broadcast(query * (query.shape[-1] ** -0.5 if scale is None else scale), swapped)
    )
    allowed = []
    for mask in broadcast(scores, *masks)[1:]:
        allowed.append(mask == 0 if is_mask(mask) else mask >= _LOWEST)
        if not is_mask(mask):
            scores += ops.where(allowed[-1], mask, 0)
    if not allowed:
        return ops.softmax(scores)
    kept: Tensor = functools.reduce(both, allowed)
    return ops.softmax(ops.where(kept, scores, _LOWEST)) * kept.to_float()
