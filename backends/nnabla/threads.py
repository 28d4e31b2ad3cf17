"""Lends NumPy's BLAS to a backend at that backend's thread count."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from threadpoolctl import ThreadpoolController

from twinrl.backends.base import UNCHANGED

_BLAS = ThreadpoolController().select(user_api="blas")
# SciPy's and OpenCV's wheels bring copies of their own, which would be asked at every call too.
if _own := [x.filepath for x in _BLAS.lib_controllers if "numpy" in x.filepath]:
    _BLAS = _BLAS.select(filepath=_own)
# The whole process shares the count. Were two threads to set it, the later one to leave would
# put back the other's count in place of the host's.
_RIGHT_TO_SET = threading.RLock()


def blas_threads(count: int | None) -> AbstractContextManager[None]:
    if count is not None:
        for library in _BLAS.lib_controllers:
            if library.get_num_threads() != count:
                return _using_threads(count)
    return UNCHANGED


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    if not _RIGHT_TO_SET.acquire(blocking=False):
        yield
        return
    try:
        with _BLAS.limit(limits=count):
            yield
    finally:
        _RIGHT_TO_SET.release()
