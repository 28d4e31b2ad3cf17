"""Keeps an environment's `sys.exit` from passing for the end of a good run."""

import signal
import traceback


def refuse_exit(request: SystemExit, name: str) -> None:
    """Raise an error, unless the request came from one of the program's own signal handlers."""
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    frames = traceback.walk_tb(request.__traceback__)
    if not any(frame.f_code in handlers for frame, _ in frames):
        raise RuntimeError(f"the environment {name} called sys.exit({request.code!r})") from request
