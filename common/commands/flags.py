"""Turns an algorithm's settings into argparse flags."""

import argparse
import json
from collections import defaultdict
from typing import Any, NamedTuple

from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import listed_settings, why_idle
from twinrl.common.agents.resolution import ELSEWHERE
from twinrl.common.commands.arguments import Parser, count
from twinrl.common.commands.flag_groups import grouped
from twinrl.common.core.config import Config
from twinrl.common.core.habits import KEYWORDS
from twinrl.common.core.secrets import hidden
from twinrl.common.core.settings import flag, setting_types
from twinrl.common.datasets.without_env import NO_ENV


class RunFlag(NamedTuple):
    metavar: str
    meaning: str
    default: str = ""


#: The flags of a training command that are not settings.
RUN_FLAGS = {
    "logdir": RunFlag("RUN", "folder for the run", "logs/<algorithm>_<time>"),
    "load": RunFlag("PATH", "start from a run's weights, or a .safetensors or .h5 file"),
    "dry_run": RunFlag("", "print the settings that it would have in this environment, and stop"),
}


def settings_parser(
    algorithm: type[Agent[Any]], prog: str, description: str | None, makes_a_run: bool = False
) -> Parser:
    """Return a parser whose result holds only the settings that were given."""
    unit = "updates" if algorithm.offline else "environment steps"
    parser = Parser(
        prog=prog,
        usage="%(prog)s [flags]",
        description=f"{description or ''} Defaults are in brackets, followed by the presets that "
        f"differ. Intervals and durations count {unit}.",
    )
    listed = listed_settings(algorithm)
    for title, names in grouped([*listed, *(RUN_FLAGS if makes_a_run else ())]).items():
        group = parser.add_argument_group(title)
        for name in names:
            if name in listed:
                add_setting(group, algorithm.config_type, name, _note(algorithm, name))
            else:
                metavar, meaning, default = RUN_FLAGS[name]
                text = f"{meaning} [{default}]" if default else meaning
                kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
                group.add_argument(flag(name), help=text, **kind)
    settings = setting_types(algorithm.config_type).keys()
    for name in settings - listed:
        add_setting(parser, algorithm.config_type, name, listed=False)
    # These are let through, so that the algorithm's refusal can say where to find them.
    for name in {*ELSEWHERE, *KEYWORDS} - settings:
        parser.add_argument(
            flag(name), nargs="*", default=argparse.SUPPRESS, help=argparse.SUPPRESS
        )
    return parser


def settings_listing(agent: Agent[Any]) -> str:
    """Those that have a value and an effect, in the groups of --help."""
    config, lines = agent.config, []
    fields = config.__dataclass_fields__
    for title, names in grouped(listed_settings(type(agent))).items():
        values = hidden({name: getattr(config, name) for name in names})
        own = [
            f"  {flag(name):<26}{json.dumps(x, default=repr) if isinstance(x, dict) else shown(x)}"
            for name, x in values.items()
            if x is not None and not why_idle(fields[name], config, agent.env_spec)
        ]
        lines += [f"{title}:", *own] if own else []
    return "\n".join(lines)


def defaults_by_preset(algorithm: type[Agent[Any]], name: str) -> dict[str, str]:
    plain = algorithm.config_type.__dataclass_fields__[name].default
    return {title: shown(preset.get(name, plain)) for title, preset in algorithm.presets.items()}


def shown(value: Any) -> str:
    """A setting's value as people read it. One that is not set is empty."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, int) and value >= 10_000:
        return f"{value:_}"
    return "" if value is None else str(value)


def _note(algorithm: type[Agent[Any]], name: str) -> str:
    """What follows a flag's help: its commonest default, and then any others with their presets."""
    if name == "env" and algorithm.offline:
        return f"; it is only evaluated in, and may be {NO_ENV} [the dataset's]"
    if name == "preset":
        return f": {', '.join(algorithm.presets)}"
    presets_with = defaultdict(list)
    for title, value in defaults_by_preset(algorithm, name).items():
        presets_with[value].append(title)
    usual = "" if "" in presets_with else max(presets_with, key=lambda x: len(presets_with[x]))
    others = [f"{', '.join(titles)}: {x}" for x, titles in presets_with.items() if x != usual]
    parts = [usual, *others] if usual else others
    return f" [{'; '.join(parts)}]" if parts else ""


def add_setting(
    parser: argparse._ActionsContainer,
    config_type: type[Config],
    name: str,
    note: str = "",
    listed: bool = True,
) -> None:
    """Add a setting's flag. The parsed result holds it only if it was given."""
    declared = setting_types(config_type)[name]
    options = dict(_ARGUMENTS[declared.kind])
    if declared.several:
        options["nargs"] = "*" if name in ("hidden", "critic_hidden") else "+"
    if name == "wrapper":
        options["action"] = "extend"
    if declared.choices:
        options["metavar"] = "|".join(map(str, declared.choices))
    rules = config_type.__dataclass_fields__[name].metadata
    if rules.get("alone"):
        options |= {"nargs": "?", "const": rules["alone"]}
    text = (rules.get("help", "") + note).replace("%", "%%") if listed else argparse.SUPPRESS
    parser.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **options)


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
