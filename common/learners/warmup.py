"""--critic-warmup: a loaded policy is kept while its values are learnt, and then let go."""

from collections.abc import Mapping

import numpy as np

from twinrl.backends import Spec
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder

WARMUP_HELP = "steps of learning in which a loaded policy is kept while its values are learnt"
#: Letting go takes this many times as long as the warm-up.
_FADE = 2


class Hold:
    """A preparer. Its column weighs a loss that keeps the policy near the loaded one."""

    def __init__(self, builder: Builder) -> None:
        self._config, self._clock = builder.config, builder.clock
        self.extras = {"hold": Spec(())}

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        config = self._config
        warmups = (self._clock.step - config.update_start) / config.critic_warmup
        left = np.clip(1 - (warmups - 1) / _FADE, 0, 1)
        return {"hold": np.full(len(batch["action"]), left**2, np.float32)}
