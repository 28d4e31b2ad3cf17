"""Which algorithm takes which spaces, flags and presets."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from generate.markdown import code, print_blocks, table
from twinrl.algorithms import ALGORITHMS, find
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import listed_settings
from twinrl.common.commands.flag_groups import OWN, grouped
from twinrl.common.commands.flags import RUN_FLAGS, defaults_by_preset, shown
from twinrl.common.core import habits as spellings
from twinrl.common.core.settings import flag, setting_types
from twinrl.runs import CHANGEABLE

ACTION_KINDS = {
    "discrete": "discrete",
    "bounded": "bounded continuous",
    "unbounded": "unbounded continuous",
    "composite": "mixed",
}
OPTIONS = ("recurrent", "prioritized", "hindsight", "dataset", "collectors", "critic_only")


def support_table() -> None:
    rows = []
    for name in ALGORITHMS:
        algorithm = find(name)
        options = [flag(x) for x in OPTIONS if x in listed_settings(algorithm)]
        link = f"[`{name}`](algorithms/{name}.md)"
        rows.append([link, ALGORITHMS[name][1], _actions(algorithm), code(options)])
    print_blocks(table(["Algorithm", "What it is", "Actions", "Options"], rows))


def _actions(algorithm: type[Agent[Any]]) -> str:
    if set(algorithm.action_kinds) == ACTION_KINDS.keys():
        return "any"
    return ", ".join(ACTION_KINDS[kind] for kind in algorithm.action_kinds)


def usage(name: str) -> None:
    config = find(name).config_type
    print_blocks(
        f"[Actions](../spaces.md#actions): {_actions(find(name))}. "
        f"In Python: `from twinrl.algorithms.{name} import {ALGORITHMS[name][0]}`, "
        f"with the config `{config.__module__}.{config.__name__}`. "
        f"Source: [`{name}.py`](../../algorithms/{name}.py)."
    )


def flags_and_presets(name: str) -> None:
    algorithm = find(name)
    groups = grouped(listed_settings(algorithm))
    blocks = []
    if own := groups.get(OWN):
        rows = [[f"`{flag(x)}`", *_described(algorithm, x, _is_preset(x, [name]))] for x in own]
        blocks.append(table(["Its own flag", "Meaning", "Default"], rows))
    in_a_preset = {setting for preset in algorithm.presets.values() for setting in preset}
    shared, rows = [], []
    for setting in (x for names in groups.values() for x in names if x in in_a_preset):
        values = list(defaults_by_preset(algorithm, setting).values())
        if len(set(values)) > 1:
            rows.append([f"`{flag(setting)}`", *values])
        elif values[0]:
            shared.append(_as_typed(setting, values[0]))
    blocks.append(
        "The [preset](../choosing.md#presets) sets the values below, where an empty cell means "
        "that the flag is not set. "
        + (f"Every preset has {code(shared)}. " if shared else "")
        + "Other flags have [their defaults](../flags.md)."
    )
    print_blocks(*blocks, table(["Flag", *(f"`{preset}`" for preset in algorithm.presets)], rows))


def _as_typed(setting: str, value: str) -> str:
    switches = {"on": flag(setting), "off": flag(f"no_{setting}")}
    return switches.get(value, f"{flag(setting)} {value}")


def _is_preset(setting: str, names: Iterable[str]) -> bool:
    return any(setting in preset for name in names for preset in find(name).presets.values())


def _described(algorithm: type[Agent[Any]], name: str, is_preset: bool) -> tuple[str, str]:
    """A setting's meaning and its default. Where presets differ, the plain one would mislead."""
    field = algorithm.config_type.__dataclass_fields__[name]
    choices = setting_types(algorithm.config_type)[name].choices
    meaning = field.metadata["help"].replace("*", r"\*") + (
        f" ({code(choices)})" if choices else ""
    )
    if name == "env" and algorithm.offline:
        return "environment to evaluate in, or `none`", "the dataset's"
    return meaning, "*preset*" if is_preset else shown(field.default)


def all_flags() -> None:
    #: For each setting, the algorithms that have each of its meanings and defaults.
    users: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in ALGORITHMS:
        for setting in listed_settings(find(name)):
            users[setting][_described(find(name), setting, _is_preset(setting, ALGORITHMS))].append(
                name
            )
    for setting, (_, meaning, default) in RUN_FLAGS.items():
        users[setting][meaning, code([default]) if default else ""] = list(ALGORITHMS)
    blocks = []
    for title, settings in grouped(users).items():
        if title != OWN:
            rows = [
                [f"`{flag(setting)}`", *described, _briefly(names)]
                for setting in settings
                for described, names in users[setting].items()
            ]
            header = ["Flag", "Meaning", "Default", "Algorithms"]
            blocks += [f"## {title.capitalize()}", table(header, rows)]
    print_blocks(*blocks)


def habits(kind: str) -> None:
    rows = [[f"`{theirs}`", ours] for theirs, ours in getattr(spellings, kind).items()]
    print_blocks(table(["Stable-Baselines3", "twinrl"], rows))


def changeable_flags() -> None:
    # A network can only be given again from Python.
    print_blocks(f"It takes {code(flag(x) for x in CHANGEABLE if x != 'network')}.")


def _briefly(names: list[str]) -> str:
    others = [name for name in ALGORITHMS if name not in names]
    if not others:
        return "all"
    return f"all but {', '.join(others)}" if len(others) < len(names) else ", ".join(names)
