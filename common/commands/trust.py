"""Decides whether the code that a stored run names may be run."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from twinrl.common.commands import sources
from twinrl.common.core import naming
from twinrl.common.nets.bodies import NAMED
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

TRUST_HELP = "run code that lies inside the run folder, if the run names any"


def vet(run: Path, source: Any, settings: Mapping[str, Any], trust: bool) -> None:
    """Refuse code that came with the run, unless it is trusted, and name the user's other files."""
    files = dict.fromkeys(file for file in _named_files(source, settings) if file.is_file())
    inside = [file for file in files if _is_inside(file, run)]
    if inside and not trust:
        raise UsageError(
            f"{run} would run code that lies inside it: {inside[0]}. If you trust that, give "
            "--trust, or trust=True from Python."
        )
    if own := [os.path.abspath(file) for file in files if not naming.is_installed(file)]:
        log.warning(f"{run} uses the code in {', '.join(own)}")


def _named_files(source: Any, settings: Mapping[str, Any]) -> Iterator[Path]:
    if source:
        yield from sources.files_to_run(str(source))
    wrappers = settings.get("wrapper")
    names = list(wrappers) if isinstance(wrappers, list | tuple) else [wrappers]
    if settings.get("network") not in list(NAMED):
        names.append(settings.get("network"))
    # Without a colon, an environment's name is a registered id.
    names += [x for x in map(settings.get, ("env", "eval_env")) if isinstance(x, str) and ":" in x]
    for name in names:
        if isinstance(name, str):
            yield from naming.files_to_run(name)


def _is_inside(file: Path, run: Path) -> bool:
    """A link in the folder came with it too, wherever it leads."""
    places = [*Path(os.path.abspath(file)).parents, *file.resolve().parents]
    return any(place.exists() and place.samefile(run) for place in places)
