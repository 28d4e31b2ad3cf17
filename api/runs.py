"""Opens run folders as agents."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from twinrl import algorithms
from twinrl.backends.imported.network import TracedNetwork
from twinrl.backends.registry import installed_or_default
from twinrl.common.agents.agent import Agent
from twinrl.common.agents.applicability import refuse_idle_settings
from twinrl.common.agents.loading import STARTS
from twinrl.common.commands.trust import vet
from twinrl.common.core import secrets
from twinrl.common.core.habits import refuse_model_zip
from twinrl.common.core.plain import from_plain
from twinrl.common.core.settings import flag
from twinrl.common.distributed.cluster import LOCAL, is_local
from twinrl.common.envs.catalog import ENV_SPEC_SETTINGS
from twinrl.common.envs.factories import is_env
from twinrl.common.envs.opening import require_fit
from twinrl.common.runs import migrations
from twinrl.common.runs.experiments import SURROUNDINGS, changed_surroundings
from twinrl.common.runs.folder import CONFIG, RunFolder, read_config
from twinrl.common.runs.trackers import require_tracker
from twinrl.common.runs.weights import (
    LATEST,
    holds_weights_of,
    read_description,
    read_notes,
    read_stamp,
    weights_in,
)
from twinrl.common.training.callbacks import UsersCallback, as_callbacks
from twinrl.common.training.progress import showing_logs
from twinrl.common.training.trainer import Scores
from twinrl.errors import UsageError

log = logging.getLogger(__name__)

#: The settings that a resumed run may change. Any other would make it a different run.
CHANGEABLE = (
    "backend",
    "final_step",
    "episodes",
    "stop_at_return",
    "patience",
    "max_minutes",
    "lr_duration",
    "checkpoint_interval",
    "checkpoint_minutes",
    "track",
    "gpu",
    "device",
    "threads",
    "precision",
    "compile",
    "render",
    "network",
    "env",
    "env_kwargs",
    "eval_env",
    "opponent",
    "dataset",
    "wrapper",
    "workers",
    "address",
)


def load(
    run: str | os.PathLike[str], *, best: bool = False, trust: bool = False, **settings: Any
) -> Agent[Any]:
    return _load(Path(run), best, trust, settings, {})


def _load(
    run: Path, best: bool, trust: bool, settings: dict[str, Any], here: dict[str, Any]
) -> Agent[Any]:
    """`here` has settings that differ from the run's, but that the user has not chosen."""
    here |= {"gpu": False, "threads": None, "render": False, "workers": 0}
    here |= {"compile": False, "collectors": 0, "policy_lag": 0, "address": None}
    if "env" in settings:
        here["eval_env"] = None
    agent = _rebuild(*_config_of(run), here | settings, trust, any_num_envs=True)
    _choose(agent, settings)
    if settings.keys() & ENV_SPEC_SETTINGS:
        agent.env_spec.check_environments()
    agent.load(weights_in(run, best=True) if best else run)
    return agent


def _config_of(run: Path) -> tuple[Path, dict[str, Any]]:
    """That of a run folder, of a saved agent, or of the run whose weights a file holds."""
    refuse_model_zip(run)
    if described := read_description(run):
        return run, described
    is_in_a_run = run.suffix == ".safetensors" and (run.parent / CONFIG).is_file()
    if run.is_file() and not is_in_a_run:
        raise UsageError(
            f"{run} holds only weights. Make their agent, and give it the file with agent.load or "
            "--load"
        )
    folder = run.parent if is_in_a_run else run
    return folder, read_config(folder)


def load_to_play(run: Path, best: bool = False, trust: bool = False, **settings: Any) -> Agent[Any]:
    """As `load`, with next to no replay buffer, so that a large run opens on a small machine."""
    return _load(run, best, trust, settings, {"only_plays": True})


def _choose(agent: Agent[Any], settings: dict[str, Any]) -> None:
    """Of a stored run's settings, only those that the user gives now must have an effect."""
    agent.chosen = set(settings)
    refuse_idle_settings(type(agent), agent.config, agent.env_spec, agent.chosen)
    agent.refuse_ignored_settings()


def resume(
    run: str | os.PathLike[str],
    quiet: bool = False,
    *,
    callbacks: Sequence[UsersCallback] = (),
    trust: bool = False,
    without_callbacks: bool = False,
    **changes: Any,
) -> Agent[Any]:
    callbacks = as_callbacks(callbacks)
    fixed = [name for name in changes if name not in CHANGEABLE]
    if fixed:
        raise UsageError(
            f"a resumed run cannot change {flag(fixed[0])}; start a new run with --load"
        )
    with showing_logs(quiet), RunFolder.open(Path(run)) as folder:
        if changes.get("dataset") is not None and not folder.config["settings"].get("dataset"):
            raise UsageError("a resumed run cannot add a --dataset; start a new run with --load")
        # A cluster's answers are unpickled, so a run folder must not choose whom to ask.
        address = folder.config["settings"].get("address")
        if not is_local(address) and "address" not in changes:
            raise UsageError(
                f"the collectors of {run} ran on the Ray cluster at {address}. Give --address "
                f"again, or --address {LOCAL} to run them on this machine"
            )
        _require_only_secrets(folder, changes)
        agent = _rebuild(folder.path, read_config(folder.path), changes, trust)
        try:
            _choose(agent, changes)
            require_tracker(agent.config.track)
            _restore(agent, folder, changes)
            changed = _what_changes_scores(agent, folder)
            if changed:
                agent.trainer.scores = Scores()
            _check_end(agent, changes)
            is_another = agent.config.dataset != folder.config["settings"].get("dataset")
            if is_another and agent.step and not agent.offline:
                raise UsageError("--dataset has no effect, since the buffer has been filled")
            if "lr_duration" in changes and agent.builder.lr.fixed is not None:
                raise UsageError("--lr-duration has no effect, since a callback has set the rate")
            if "final_step" in changes:
                agent.builder.lr.require_learning(agent.config.final_step)
            _check_callbacks(agent, folder, callbacks, without_callbacks)
            agent.prepare()
            if changed:
                _judge_afresh(folder, changed)
            log.info(f"resuming {run} at step {agent.step:,}")
            if agent.trainer.reason_to_end():
                log.info(
                    f"it has ended, since {agent.trainer.why_it_ended()}; --final-step extends it"
                )
            agent.runner.run(folder, quiet, callbacks)
        except BaseException:
            # The caller never gets the agent, and so cannot close it.
            agent.close()
            raise
    return agent


def _require_only_secrets(folder: RunFolder, changes: dict[str, Any]) -> None:
    stored = from_plain(folder.config["settings"].get("env_kwargs"))
    given = secrets.restored(stored, changes.get("env_kwargs", stored))
    if secrets.hidden(given) != secrets.hidden(stored):
        raise UsageError(
            "a resumed run cannot change --env-kwargs, but only get its secrets again; start a "
            "new run with --load"
        )


def _check_callbacks(
    agent: Agent[Any], folder: RunFolder, callbacks: Sequence[UsersCallback], may_lack: bool
) -> None:
    lacking = agent.runner.callbacks.lacking(callbacks)
    if lacking and not may_lack:
        raise UsageError(
            f"the run had callbacks that it now lacks: {', '.join(lacking)}. Go on from Python, "
            f"with twinrl.resume({str(folder.path)!r}, callbacks=[...]), or insist with "
            "--without-callbacks"
        )
    if lacking:
        agent.runner.callbacks.forget(lacking)
        folder.note_change({"callbacks": lacking})


def _what_changes_scores(agent: Agent[Any], folder: RunFolder) -> list[str]:
    changed = [flag(name) for name in changed_surroundings(folder.config, agent.description())]
    is_older = migrations.scored_wrapped_rewards(folder.config)
    if is_older and agent.env_spec.has_traits and agent.env_spec.eval_traits.changes_rewards:
        changed.append("the unit of the score")
    return changed


def _judge_afresh(folder: RunFolder, changed: list[str]) -> None:
    earlier = {name: folder.config["settings"].get(name) for name in SURROUNDINGS}
    folder.note_change(earlier | {"contents": folder.config.get("contents", {})})
    log.warning(
        f"{' and '.join(changed)} is not what it was, so the best weights are judged "
        f"afresh, and {CONFIG} records both"
    )
    folder.set_best_aside()


def _rebuild(
    run: Path,
    config: dict[str, Any],
    changes: dict[str, Any],
    trust: bool,
    any_num_envs: bool = False,
) -> Agent[Any]:
    vet(run, config.get("source"), migrations.renamed(config["settings"]) | changes, trust)
    algorithm = _algorithm(config, run)
    settings = migrations.complete_settings(from_plain(config["settings"]), algorithm.config_type)
    trained_on, settings["backend"] = settings["backend"], installed_or_default(settings["backend"])
    if changes.get("gpu") is False:
        settings["device"] = 0
    if "traced_network" in config and "network" not in changes:
        settings["network"] = TracedNetwork.from_description(config["traced_network"])
    if not isinstance(changes.get("env", ""), str):
        if is_env(changes["env"]):
            # These are for environments that twinrl makes.
            settings |= {"env_kwargs": None, "workers": 0}
        if any_num_envs:
            del settings["num_envs"]
    if "env_kwargs" in changes:
        changes = changes | {
            "env_kwargs": secrets.restored(settings["env_kwargs"], changes["env_kwargs"])
        }
    settings["stored_environment"] = config.get("environment", {})
    agent = algorithm(**settings | changes)
    if agent.config.backend != trained_on:
        log.info(f"switching from {trained_on} to {agent.config.backend}")
    return agent


def _algorithm(config: dict[str, Any], run: Path) -> type[Agent[Any]]:
    if not config.get("source"):
        if config["algorithm"] not in algorithms.ALGORITHMS:
            raise UsageError(
                f"{run} was trained by {config['algorithm']!r}, which twinrl does not have"
            )
        return algorithms.find(config["algorithm"])
    try:
        return algorithms.find(str(config["source"]))
    except UsageError as error:
        remedy = f' If it has moved, edit "source" in {run / CONFIG}.' if run.is_dir() else ""
        raise UsageError(f"{error}.{remedy}") from error


def _restore(agent: Agent[Any], folder: RunFolder, changes: dict[str, Any]) -> None:
    agent.env_spec.check_environments()
    if agent.env_spec.has_traits:
        require_fit(agent.env_spec.traits, agent.config)
    checkpoint = folder.load_checkpoint()
    if checkpoint is None:
        _start_again(agent, folder, changes)
        return
    notes: dict[str, Any] = {}
    # Damaged weights are no loss, since the checkpoint has them too.
    with suppress(UsageError):
        notes = read_notes(folder.path / LATEST)
    agent.weights.require_same_network(notes)
    agent.env_spec.needs_mask |= bool(notes.get("needs_mask"))
    try:
        agent.runner.load_checkpoint(migrations.complete_checkpoint(checkpoint))
    except (KeyError, ValueError) as error:
        raise UsageError(
            f"the checkpoint of {folder.path} does not fit its config.json (was that edited?): "
            f"{error}"
        ) from error


def _start_again(agent: Agent[Any], folder: RunFolder, changes: dict[str, Any]) -> None:
    """For a run that was killed before its first checkpoint, and so has nothing to lose."""
    files = folder.weight_files()
    if any(read_stamp(file).step != 0 for file in files):
        raise folder.lacks_checkpoint()
    if folder.config.get("loaded_from"):
        # It took what it needed of those weights' settings at its start.
        config = agent.config
        usual = {
            name for name in STARTS if getattr(config, name, 0) == getattr(type(config), name, 0)
        }
        agent.chosen = folder.config["settings"].keys() - usual
        agent.load(folder.config["loaded_from"])
    elif "traced_network" in folder.config and "network" not in changes:
        raise UsageError(f"{folder.path} ended before its weights were saved; give network= again")
    # Weights that were loaded and saved again count their steps from 0 too.
    if not all(holds_weights_of(file, agent.builder.networks) for file in files):
        raise folder.lacks_checkpoint()


def _check_end(agent: Agent[Any], changes: dict[str, Any]) -> None:
    """A new --final-step lifts any other limit that the run has reached."""
    if agent.config.final_step < agent.step:
        raise UsageError(
            f"--final-step {agent.config.final_step:,} is before the run's step {agent.step:,}"
        )
    while "final_step" in changes:
        limit = agent.trainer.reason_to_end()
        if limit is None or limit in changes:
            break
        log.info(f"{flag(limit)} has been reached, and no longer applies")
        lifted: dict[str, Any] = {limit: None}
        agent.trainer.config = dataclasses.replace(agent.trainer.config, **lifted)
