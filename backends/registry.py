"""Chooses a backend by name. A framework is imported only once it is chosen."""

import importlib.util
import platform

from twinrl.backends.base import Backend
from twinrl.errors import UsageError

BACKENDS = ("torch", "nnabla")


def get_backend(name: str, gpu: int | None = None, threads: int | None = None) -> Backend:
    """Return a backend on the CPU, or on GPU number `gpu`.

    `threads` sizes the framework's thread pool, which the whole process shares.
    """
    if name == "torch":
        from twinrl.backends.torch.backend import TorchBackend

        return TorchBackend(gpu, threads)
    if name == "nnabla":
        if importlib.util.find_spec("nnabla") is None:
            raise UsageError(
                "the nnabla backend needs the nnabla package, which exists only for Python 3.10 "
                f"on x86-64 Linux and Windows (this is Python {platform.python_version()} on "
                f"{platform.machine()} {platform.system()}). Install twinrl there, or use "
                "--backend torch."
            )
        from twinrl.backends.nnabla.backend import NnablaBackend

        return NnablaBackend(gpu, threads)
    raise UsageError(f"unknown backend {name!r}; choose {' or '.join(BACKENDS)}")
