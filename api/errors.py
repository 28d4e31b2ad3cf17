"""The errors that twinrl raises on purpose."""


class UsageError(ValueError):
    """A user's mistake. Commands print the message alone and exit with status 2."""


class ShapeError(ValueError):
    """Tensors or arrays whose shapes or dtypes do not fit together."""


class NonFiniteError(ArithmeticError):
    """A NaN or an infinity in an observation, a reward, a loss or a gradient."""
