"""`Steps` a row at a time, for tests that follow single steps."""

from types import SimpleNamespace

import numpy as np

from twinrl.common.core.steps import Steps

_COLUMNS = (
    "env",
    "obs",
    "mask",
    "action",
    "reward",
    "next_obs",
    "next_mask",
    "first",
    "terminal",
    "last",
)


def one_step(episode=None, **values):
    """`Steps` of one row, which has zeros but for these values."""
    columns = {name: np.array([values.get(name, 0)]) for name in _COLUMNS}
    return Steps(**columns, infos=[{}], episodes=[episode])


def rows_of(steps):
    return [
        SimpleNamespace(
            **{name: getattr(steps, name)[row] for name in _COLUMNS},
            info=steps.infos[row],
            next_info=steps.next_infos[row] if steps.next_infos else None,
        )
        for row in range(len(steps))
    ]


def rows_given_to(agent):
    """A list that fills with each row that its learner is given."""
    rows, add = [], agent.learner.add
    agent.learner.add = lambda steps: (rows.extend(rows_of(steps)), add(steps))
    return rows
