"""Makes an argparse program of an agent class: its flags come from its config."""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrl.common.agent import Agent
from twinrl.common.arguments import Parser, clean_exits, count
from twinrl.common.config import flag, setting_types
from twinrl.common.runs.folder import claim_default_folder


def main(algorithm: type[Agent[Any]], argv: Sequence[str] | None = None) -> None:
    """Train `algorithm` as the command line says."""
    parser = settings_parser(algorithm, f"twinrl {algorithm.name}", algorithm.__doc__)
    parser.add_argument("--logdir", metavar="RUN", help="run folder (logs/<algorithm>_<time>)")
    parser.add_argument("--load", metavar="PATH", help="start from these weights, or this run's")
    settings = vars(parser.parse_args(argv))
    logdir, load = settings.pop("logdir"), settings.pop("load")
    with clean_exits(parser.prog):
        agent = algorithm(**settings)
        if load is not None:
            agent.load(Path(load).expanduser())
        agent.loop.player  # noqa: B018  Opens the window, or fails before a folder is claimed.
        path = Path(logdir).expanduser() if logdir else claim_default_folder(algorithm.name)
        agent.notes.append(f"run folder: {path}")
        agent.train(logdir=path)


def settings_parser(algorithm: type[Agent[Any]], prog: str, description: str | None) -> Parser:
    """Return a parser whose result holds only the settings that were given."""
    # So that module:Id-v0 finds a file in the working folder, as it does under `python -m`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    parser = Parser(
        prog=prog,
        usage="%(prog)s [flags]",
        description=description,
        epilog=f"Defaults are in brackets, by preset ({', '.join(algorithm.presets)}) where they "
        "differ. Intervals and durations count environment steps.",
    )
    kinds = setting_types(algorithm.config_type)
    for field in dataclasses.fields(algorithm.config_type):
        options = dict(_ARGUMENTS[kinds[field.name][0]])
        if choices := field.metadata.get("choices"):
            options["metavar"] = "|".join(choices)
        text = field.metadata.get("help", "") + _defaults(algorithm, field)
        parser.add_argument(
            flag(field.name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options
        )
    return parser


def _defaults(algorithm: type[Agent[Any]], field: "dataclasses.Field[Any]") -> str:
    values = {name: p.get(field.name, field.default) for name, p in algorithm.presets.items()}
    shown = {name: _show(value) for name, value in values.items() if value is not None}
    if len(shown) == len(values) and len(set(shown.values())) == 1:
        return f" [{shown.popitem()[1]}]"
    return f" [{'; '.join(f'{name}: {text}' for name, text in shown.items())}]" if shown else ""


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write JSON such as '{{\"a\": true}}'") from None


_ARGUMENTS: dict[type, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    int: {"type": count, "metavar": "N"},
    float: {"type": float, "metavar": "X"},
    str: {"metavar": "NAME"},
    tuple: {"type": count, "nargs": "+", "metavar": "N"},
    dict: {"type": _json, "metavar": "JSON"},
}
