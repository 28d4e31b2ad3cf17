"""Whether nnabla is here, and if not, why."""

import importlib.util
import platform
import sys

from twinrl.errors import UsageError

#: The systems and processors for which nnabla has wheels, as in setup.cfg.
_NNABLA_PLATFORMS = {("Linux", "x86_64"), ("Windows", "AMD64")}
_NNABLA_PYTHON = (3, 10)


def require_nnabla(what: str, alternative: str | None = None) -> None:
    if importlib.util.find_spec("nnabla") is None:
        cause = why_nnabla_is_missing(platform.system(), platform.machine(), sys.version_info[:2])
        otherwise = f" Otherwise, {alternative}." if alternative else ""
        raise UsageError(f"{what} needs the nnabla package, {cause}.{otherwise}")


def why_nnabla_is_missing(system: str, machine: str, python: tuple[int, int]) -> str:
    if (system, machine) not in _NNABLA_PLATFORMS:
        name = "macOS" if system == "Darwin" else system
        return (
            f"which does not exist for {name} on {machine}, with any Python. Use an x86-64 machine "
            "with Linux or Windows"
        )
    if python != _NNABLA_PYTHON:
        return (
            f"which does not exist for Python {python[0]}.{python[1]}. Install twinrl on "
            "Python 3.10"
        )
    return "which is not installed. Run `pip install nnabla==1.39.0`"
