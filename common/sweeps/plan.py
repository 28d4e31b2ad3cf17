"""Turns a sweep file's blocks into trials, checking every setting as its algorithm would."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import refuse_idle_settings
from twinrl.common.agents.provenance import contents_of
from twinrl.common.core.config import Config
from twinrl.common.core.secrets import hidden, secrets_in
from twinrl.common.core.settings import checked, setting_types, suggestion
from twinrl.common.datasets.finding import find_dataset, name_of_dataset
from twinrl.common.envs.catalog import ENV_SPEC_SETTINGS, EnvironmentConfig, Objects, find_env_spec
from twinrl.common.envs.spec import EnvironmentSpec
from twinrl.common.learners.optimization import OptimizerConfig
from twinrl.common.nets import bodies
from twinrl.common.sweeps.file import Block
from twinrl.errors import UsageError


class Trial(NamedTuple):
    #: Its run folder. The name follows from the settings, so an edited file reuses what it can.
    name: str
    algorithm: str
    settings: dict[str, Any]
    cpus: int
    gpus: float
    final_step: int


def listed(settings: dict[str, Any]) -> str:
    """Those that a folder's name does not show."""
    named = ("env", "backend", "seed")
    return " ".join(f"{k}={json.dumps(v)}" for k, v in hidden(settings).items() if k not in named)


class Combination(NamedTuple):
    """One of a block's, without a seed."""

    #: The algorithm as the file names it, and as a worker finds it.
    written: str
    source: str
    algorithm: type[Agent[Any]]
    settings: dict[str, Any]
    block: Block
    #: What tells it from the block's others, for an error.
    place: str

    @property
    def stem(self) -> str:
        """The start of a folder's name, once the settings are in their plain form."""
        identity = json.dumps([self.written, hidden(self.settings)], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        names = self.algorithm.name, self.settings["env"]
        words = (re.sub(r"[^\w-]", "-", name, flags=re.A)[-60:] for name in names)
        return "_".join([*words, self.settings["backend"], digest])

    def trials(
        self, stem: str, seeds: Sequence[int], final_step: int, sampled: dict[str, Any]
    ) -> Iterator[Trial]:
        cpus, gpus = self.block.cpus, self.block.gpus
        for seed in seeds:
            settings = self.settings | sampled | {"seed": seed}
            yield Trial(f"{stem}_seed{seed}", self.source, settings, cpus, gpus, final_step)


class Planner:
    """`find` looks up an algorithm, and `folder` is where the file's own paths start."""

    def __init__(self, find: Callable[[str], type[Agent[Any]]], folder: Path) -> None:
        self._find, self._folder = find, folder
        self._env_specs: dict[str, EnvironmentSpec] = {}
        self._tried: set[str] = set()
        self.contents: dict[str, dict[str, str]] = {}

    def trials(self, blocks: Sequence[Block]) -> list[Trial]:
        found: dict[str, Trial] = {}
        for block in blocks:
            for trial in self._expand(block):
                require_same_secrets(found.get(trial.name, trial).settings, trial.settings)
                found[trial.name] = trial
        return list(found.values())

    def _expand(self, block: Block) -> Iterator[Trial]:
        seeds = seeds_of(block)
        for fixed in self.combinations(block, "give it a [[runs]] block of its own"):
            with at(fixed.place):
                config = self.config(fixed.algorithm, fixed.settings)
            fixed.settings.update({name: getattr(config, name) for name in fixed.settings})
            self.note_contents(fixed.stem, fixed.algorithm, config)
            yield from fixed.trials(fixed.stem, seeds, config.final_step, {})

    def combinations(self, block: Block, if_unknown: str) -> Iterator[Combination]:
        """Each value is checked alone first, so that an error has one place."""
        names, place = block.axes["algorithm"]
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f'{place}: must list names, such as ["dqn", "ppo"]')
        found = {name: self._algorithm(name, block, if_unknown) for name in names}
        for settings in block.combinations():
            written = settings.pop("algorithm")
            source, algorithm = found[written]
            varied = [k for k in settings if k == "env" or len(block.axes[k].values) > 1]
            values = ", ".join(
                f"{block.axes[key].place} = {hidden(settings[key])!r}" for key in varied
            )
            if settings.get("dataset"):
                with at(block.axes["dataset"].place):
                    settings["dataset"] = name_of_dataset(settings["dataset"], self._folder)
            place = f"{algorithm.name} with {values}"
            yield Combination(written, source, algorithm, settings, block, place)

    def _algorithm(self, name: str, block: Block, if_unknown: str) -> tuple[str, type[Agent[Any]]]:
        source = str((self._folder / name).resolve()) if re.search(r"\.py(:|$)", name) else name
        with at(block.axes["algorithm"].place):
            algorithm = self._find(source)
        for key, axis in block.axes.items():
            if key == "algorithm":
                continue
            with at(axis.place):
                require_setting(algorithm, key, if_unknown)
                for value in axis.values:
                    checked(algorithm.config_type, key, value)
        return source, algorithm

    def config(
        self, algorithm: type[Agent[Any]], settings: dict[str, Any], always_build: bool = False
    ) -> Config:
        """Refuse the settings as the algorithm would."""
        resolved: tuple[OptimizerConfig, EnvironmentSpec] = algorithm.resolve(
            settings | {"threads": 1}, self._env_spec
        )
        config, env_spec = resolved
        refuse_idle_settings(algorithm, config, env_spec, settings)
        # Without one, the decay is stretched over the run.
        if "lr_duration" in settings:
            config.require_learning()
        # Some mistakes show only when an agent is built. A plain number's hardly ever do.
        named = {k: v for k, v in settings.items() if not isinstance(v, int | float) or v is True}
        pairs = {f"{algorithm.name} {key} {value}" for key, value in named.items() if key != "env"}
        pairs |= {f"{config.env} {key} {value}" for key, value in named.items()}
        if always_build or not pairs <= self._tried:
            built: dict[str, Any] = dataclasses.asdict(config) | {"only_plays": True}
            if config.backend == "torch":
                # Whether it can do these depends on the machine that gets the trial.
                built.update(precision="float32", compile=False)
            algorithm(**built)
            self._tried |= pairs
        return config

    def note_contents(self, stem: str, algorithm: type[Agent[Any]], config: Any) -> None:
        """Of the user's code and data, which the runs in the folders of `stem` depend on."""
        body = bodies.find_body(config.network) if getattr(config, "network", None) else None
        env_spec = self._env_specs.get(_key_of(config))
        self.contents[stem] = contents_of(algorithm, env_spec, body)
        if config.dataset:
            self.contents[stem]["dataset"] = (
                f"{find_dataset(config.dataset, vars(config)).size} steps"
            )

    def _env_spec(self, config: EnvironmentConfig, objects: Objects) -> EnvironmentSpec:
        key = _key_of(config)
        if key not in self._env_specs:
            self._env_specs[key] = find_env_spec(config, objects)
        return self._env_specs[key]


def _key_of(config: EnvironmentConfig) -> str:
    return json.dumps([getattr(config, name) for name in ENV_SPEC_SETTINGS])


def require_same_secrets(first: dict[str, Any], second: dict[str, Any]) -> None:
    """For two combinations that would share a folder."""
    if sorted(secrets_in(first)) != sorted(secrets_in(second)):
        raise UsageError(
            f"two combinations differ only in a secret, which no run records: {listed(first)}. If "
            "that keyword is no secret, rename it"
        )


def seeds_of(block: Block) -> list[int]:
    with at(block.seeds.place):
        return [checked(Config, "seed", seed) for seed in block.seeds.values]


def require_setting(algorithm: type[Agent[Any]], name: str, if_unknown: str) -> None:
    known = list(setting_types(algorithm.config_type))
    if name not in known:
        hint = suggestion(name, known) or f"; {if_unknown}"
        raise UsageError(f"{algorithm.name} has no setting {name!r}{hint}")


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error
