"""The stub through which editors complete and explain an agent's keywords."""

import inspect
import textwrap
from collections import defaultdict

from twinrl.algorithms import ALGORITHMS, find
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import listed_settings
from twinrl.common.commands.flag_groups import grouped
from twinrl.common.core.settings import SettingType, setting_types

#: From Python these take objects too, which a config then holds by name.
_ANY = ("eval_env", "dataset", "wrapper", "network", "hindsight")


def constructor_stub() -> None:
    helps: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    types = {}
    for name in ALGORITHMS:
        config_type = find(name).config_type
        for setting in listed_settings(find(name)):
            helps[setting][config_type.__dataclass_fields__[setting].metadata["help"]].append(name)
            declared = setting_types(config_type)[setting]
            if setting not in types or declared.optional:
                types[setting] = declared
    ordered = [x for names in grouped(helps).values() for x in names if x not in ("env", "backend")]

    lines = ["def keywords(", "    self: Any,", "    env: Any = None,", "    *,"]
    lines += ['    backend: str | Backend = "torch",']
    lines += [f"    {x}: {'Any' if x in _ANY else _annotation(types[x])} = ...," for x in ordered]
    lines += ["    **settings: Any,", ") -> None:"]
    docstring = [f'"""{inspect.getdoc(Agent.__init__)}']
    for setting in ordered:
        meanings = [_with_its_users(text, names) for text, names in helps[setting].items()]
        entry = f"{setting}: {'; '.join(meanings)}"
        docstring += textwrap.wrap(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    lines.append(textwrap.indent("\n".join([*docstring, '"""']), " " * 4))
    print("\n".join(lines), end="\n\n")


def _annotation(declared: SettingType) -> str:
    kind = "dict[Any, Any]" if declared.kind is dict else declared.kind.__name__
    kind = f"Sequence[{kind}]" if declared.several else kind
    return f"{kind} | None" if declared.optional else kind


def _with_its_users(text: str, names: list[str]) -> str:
    return f"{text} ({', '.join(names)})" if len(names) <= 6 else text
