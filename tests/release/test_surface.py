"""The flags, presets and public names of commit 8d6e9c9. Add to surface.json; never remake it."""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from twinrl.algorithms import find
from twinrl.common.commands.flags import settings_parser

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())
#: Wrong values that have been put right since.
CORRECTED = {
    ("ppo", "vector"): {"lr_duration": 500_000},
    ("ppo", "continuous"): {"lr_duration": 500_000},
}
#: Presets that have been tuned again since. Their weights still load: see test_earlier_weights.py.
RETUNED = [
    *((name, "vector") for name in ("dqn", "double_dqn", "dueling_dqn", "noisy_dqn")),
    *(("prioritized_dqn", "vector"), ("rainbow", "vector"), ("sac", "continuous")),
]


def as_json(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_commands_keep_their_flags(twinrl, command):
    listed = twinrl(f"{command} --help").out.replace(",", " ").split()
    assert set(SURFACE["commands"][command]) <= set(listed)


def test_names_keep_their_parameters_in_order():
    for name, parameters in SURFACE["names"].items():
        found = pkgutil.resolve_name(name)
        if parameters:
            now = [key for key in inspect.signature(found).parameters if key != "self"]
            assert now[: len(parameters)] == parameters, name


@pytest.mark.parametrize("name", SURFACE["defaults"])
def test_defaults_and_presets_keep_their_values(name):
    algorithm, defaults = find(name), SURFACE["defaults"][name]
    plain = {field.name: field.default for field in dataclasses.fields(algorithm.config_type)}
    assert as_json(plain).items() >= defaults.items()
    for preset, settings in SURFACE["presets"][name].items():
        if (name, preset) in RETUNED:
            assert preset in algorithm.presets
            continue
        released = defaults | settings | CORRECTED.get((name, preset), {})
        assert as_json(plain | algorithm.presets[preset]).items() >= released.items(), preset


@pytest.mark.parametrize("name", SURFACE["defaults"])
def test_every_setting_is_still_a_flag(name):
    parser = settings_parser(find(name), name, None)
    for setting, default in SURFACE["defaults"][name].items():
        flag = setting.replace("_", "-")
        words = [f"--no-{flag}"] if isinstance(default, bool) else [f"--{flag}", "1"]
        assert list(vars(parser.parse_args(words))) == [setting]
