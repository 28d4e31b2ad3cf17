"""As on torch, overflow in NumPy's share of a graph is no warning, since results are checked."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

_numpy: Any = np
_IS_NUMPY_1 = hasattr(np, "seterrobj")


class _Ignoring:
    """What `np.errstate` comes to before NumPy 2, where that takes as long as ten small kernels."""

    def __enter__(self) -> None:
        buffer_size, _, handler = self._earlier = _numpy.geterrobj()
        _numpy.seterrobj([buffer_size, _numpy.ERR_IGNORE, handler])

    def __exit__(self, *_: object) -> None:
        _numpy.seterrobj(self._earlier)


def ignoring_float_errors() -> AbstractContextManager[None]:
    return _Ignoring() if _IS_NUMPY_1 else np.errstate(all="ignore")
