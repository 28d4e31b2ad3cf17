"""Makes an argparse program of an agent class: its flags come from its config."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrl.common.agents.agent import Agent
from twinrl.common.agents.offline import OfflineAgent
from twinrl.common.agents.resolution import ELSEWHERE, NEW_RUN
from twinrl.common.commands.arguments import Parser, command, count
from twinrl.common.core.config import Config
from twinrl.common.core.settings import flag, setting_types
from twinrl.common.datasets.task import NO_ENV
from twinrl.common.runs.folder import claim_default_folder
from twinrl.common.runs.trackers import require_tracker
from twinrl.common.training.progress import showing_logs


def main(algorithm: type[Agent[Any]], argv: Sequence[str] | None = None) -> None:
    """Train `algorithm` as the command line says."""
    parser = settings_parser(algorithm, f"twinrl {algorithm.name}", algorithm.__doc__)
    parser.add_argument("--logdir", metavar="RUN", help="run folder (logs/<algorithm>_<time>)")
    parser.add_argument(
        "--load", metavar="PATH", help="start from a run's weights, or a .safetensors or .h5 file"
    )
    settings = vars(parser.parse_args(argv))
    logdir, load = settings.pop("logdir"), settings.pop("load")
    with command(parser.prog), algorithm(**settings) as agent:
        require_tracker(agent.config.track)
        with showing_logs(quiet=False):
            if load is not None:
                agent.load(Path(load).expanduser())
            # A window that cannot open, or a bad dataset, must fail before a folder is claimed.
            agent.prepare()
        path = Path(logdir).expanduser() if logdir else claim_default_folder(algorithm.name)
        agent.keeps_history = False
        agent.train(logdir=path)


def settings_parser(algorithm: type[Agent[Any]], prog: str, description: str | None) -> Parser:
    """Return a parser whose result holds only the settings that were given."""
    is_offline = issubclass(algorithm, OfflineAgent)
    unit = "updates" if is_offline else "environment steps"
    parser = Parser(
        prog=prog,
        usage="%(prog)s [flags]",
        description=description,
        epilog=f"Defaults are in brackets, by preset ({', '.join(algorithm.presets)}) where they "
        f"differ. Intervals and durations count {unit}.",
    )
    for field in dataclasses.fields(algorithm.config_type):
        listed = field.name not in algorithm.unused_settings
        listed = listed and (field.name != "dataset" or algorithm.takes_datasets)
        note = _defaults(algorithm, field)
        if is_offline and field.name == "env":
            note = f"; it is only evaluated in, and may be {NO_ENV} [the dataset's]"
        add_setting(parser, algorithm.config_type, field.name, note, listed)
    # These are let through, so that the algorithm's refusal can say where to find them.
    for name in ELSEWHERE.keys() - setting_types(algorithm.config_type).keys():
        hidden = argparse.SUPPRESS
        parser.add_argument(flag(name), nargs="?", default=hidden, help=hidden)
    return parser


def add_setting(
    parser: Parser, config_type: type[Config], name: str, note: str = "", listed: bool = True
) -> None:
    """Add a setting's flag. The parsed result holds it only if it was given."""
    declared = setting_types(config_type)[name]
    options = dict(_ARGUMENTS[declared.kind])
    if declared.several:
        options["nargs"] = "*" if name == "hidden" else "+"
    if name == "wrapper":
        options["action"] = "extend"
    if declared.choices:
        options["metavar"] = "|".join(map(str, declared.choices))
    rules = config_type.__dataclass_fields__[name].metadata
    if rules.get("alone"):
        options |= {"nargs": "?", "const": rules["alone"]}
    text = rules.get("help", "") + note
    shown = text.replace("%", "%%") if listed else argparse.SUPPRESS
    parser.add_argument(flag(name), default=argparse.SUPPRESS, help=shown, **options)


def _defaults(algorithm: type[Agent[Any]], field: "dataclasses.Field[Any]") -> str:
    default = NEW_RUN.get(field.name, field.default)
    values = {name: p.get(field.name, default) for name, p in algorithm.presets.items()}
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
    dict: {"type": _json, "metavar": "JSON"},
}
