"""Checks what `reset` and `step` return against Gymnasium's API."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from twinrl.backends.tensor import Array, Shape
from twinrl.common.core.exits import refuse_exit
from twinrl.common.core.values import AtRow, BadValue, as_numbers, shown

#: Rewards and flags of these types need no `read_rewards` or `read_ends`.
PLAIN_NUMBERS, PLAIN_FLAGS = (int, float, np.floating, np.integer), (bool, np.bool_)
_RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_OLD_GYM = "An environment for the old Gym needs that change, or shimmy's compatibility wrapper"


def checked_call(
    function: Callable[..., Any], method: str, *arguments: Any, **keywords: Any
) -> Any:
    """Call what is, or stands for, an environment's `reset` or `step`."""
    try:
        result = function(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        explain(method, error)
        raise
    require_outputs(method, result)
    return result


def require_outputs(method: str, result: Any) -> None:
    names = _RETURNS[method]
    if not isinstance(result, tuple | list) or len(result) != len(names):
        found = f"{len(result)} values" if isinstance(result, tuple) else shown(result)
        raise BadValue(f"{method} returned {found}, not ({', '.join(names)}). {_OLD_GYM}")
    if not isinstance(result[-1], Mapping):
        raise BadValue(f"{method} returned {shown(result[-1])} as its info; return a dict, or {{}}")


def explain(method: str, error: Exception) -> None:
    """A wrapper trips over wrong outputs before we see them. If that is the error, say so."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    if method == "reset" and isinstance(error, TypeError) and "reset() got an" in str(error):
        raise BadValue(f"reset must take seed= and options= ({error}). {_OLD_GYM}") from error
    if place.startswith("gymnasium.") and "unpack" in str(error):
        wanted = ", ".join(_RETURNS[method])
        raise BadValue(f"{method} did not return ({wanted}): {error}. {_OLD_GYM}") from error


def read_rewards(value: Any, shape: Shape = ()) -> Array:
    """An array of one number is a number."""
    array = as_numbers(value)
    if array is None or array.size != np.prod(shape):
        each = " for each environment" if shape else ""
        remedy = "; weigh several objectives into one" if array is not None else ""
        raise BadValue(f"a reward is {shown(value)}, but it must be one number{each}{remedy}")
    return array.astype(np.float64).reshape(shape)


def read_ends(name: str, value: Any, shape: Shape = ()) -> Array:
    array = as_numbers(value)
    if array is not None and array.size == np.prod(shape):
        flags = array.astype(bool)
        if array.dtype == bool or np.array_equal(flags, array):
            return flags.reshape(shape)
    each = " for each environment" if shape else ""
    raise BadValue(f"{name} is {shown(value)}, but it must be True or False{each}")


@contextmanager
def blaming(name: str, when: str) -> Iterator[None]:
    """Add to a bad value's error which environment gave it, and when."""
    try:
        yield
    except AtRow as error:
        raise error.about(f"{when}: {error} (environment: {name})") from error
    except SystemExit as request:
        refuse_exit(request, name)
        raise


def kept(info: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of an `info`, since an environment may fill the same dicts and arrays again."""
    own = dict(info)
    for key, value in own.items():
        if type(value) is dict:
            own[key] = kept(value)
        elif type(value) is np.ndarray:
            own[key] = value.copy()
    return own
