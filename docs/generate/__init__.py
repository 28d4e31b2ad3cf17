"""Writes the parts of the manual that follow from the code. `make docs-update` runs it, with Cog.

A page calls one of these functions in a comment, and what that prints stands below the comment.
"""

from generate.api import api_reference
from generate.keywords import constructor_stub
from generate.scores import scores
from generate.tables import (
    all_flags,
    changeable_flags,
    flags_and_presets,
    habits,
    support_table,
    usage,
)

__all__ = [
    "all_flags",
    "api_reference",
    "changeable_flags",
    "constructor_stub",
    "flags_and_presets",
    "habits",
    "scores",
    "support_table",
    "usage",
]
