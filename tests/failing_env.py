"""An environment that fails, exits or hangs."""

import ctypes
import os
import sys
import time
from pathlib import Path

from user_envs import Coin


class Failing(Coin):
    """Fails at its 33rd step, in the way that a file in the working folder names."""

    steps = 0

    def pay(self, action):
        self.steps += 1
        if self.steps == 33 and Path("fault").exists():
            how = Path("fault").read_text()
            Path("fault").rename("reached")
            FAULTS[how]()
        return super().pay(action)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def hang_in_c():
    """No signal ends this wait, so Python never gets to run a handler."""
    lock = ctypes.create_string_buffer(128)
    libc = ctypes.CDLL(None)
    libc.pthread_mutex_init(lock, None)
    libc.pthread_mutex_lock(lock)
    libc.pthread_mutex_lock(lock)


FAULTS = {
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(0),
    "die": lambda: os._exit(0),
    "sleep": lambda: time.sleep(1e6),
    "c": hang_in_c,
}
