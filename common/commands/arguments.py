"""Command-line plumbing that every verb shares. It imports little, so that help is instant."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from twinrl.errors import NonFiniteError, UsageError

_BAD_PATHS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_MISTAKES = (UsageError, MemoryError, *_BAD_PATHS)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(allow_abbrev=False, **options)
        # argparse takes -1e3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def count(text: str) -> int:
    """Parse a whole number, also written as 1e6 or 1_000_000."""
    try:
        if float(text).is_integer():
            return int(float(text) if re.search("[.eE]", text) else text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 1000, 1e6 or 1_000")


@contextmanager
def command(prog: str) -> Iterator[None]:
    """Run a command, turning expected failures into a message and an exit status."""
    try:
        yield
    except (UsageError, MemoryError, NonFiniteError, OSError) as error:
        print(f"{prog}: error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, _MISTAKES) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
