"""`Steps` a row at a time, for tests that follow single steps."""

from types import SimpleNamespace

_COLUMNS = ("env", "obs", "mask", "reward", "next_obs", "next_mask", "first", "terminal", "last")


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
    rows, absorb = [], agent.absorb
    agent.absorb = lambda steps: (rows.extend(rows_of(steps)), absorb(steps))
    return rows
