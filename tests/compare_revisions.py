"""Checks that the working tree trains and acts as an earlier commit did, bit for bit.

Each algorithm makes a short run for each of its settings, and some make runs that combine
features, on both backends and with both trees. The last bits depend on the processor, so both
sides are run here rather than recorded. The earlier commit's results are kept in build/compare/.

A label is the algorithm, what the run is about, and the backend. The slow runs have "collectors"
or "compile" in theirs, so `--only '^(?!.*(collectors|compile))'` leaves them out.
"""

import argparse
import hashlib
import importlib.metadata
import inspect
import itertools
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from toy_envs import Painter

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / "build" / "compare"
FOLDERS = ("api", "algorithms", "backends", "cli", "common")
#: The files that define the runs' environments.
ENVIRONMENTS = (
    "tests/toy_envs.py",
    "tests/goal_envs.py",
    "tests/memory_envs.py",
    "examples/bit_flipping.py",
)
LIBRARIES = ("numpy", "torch", "nnabla", "gymnasium", "ale-py", "opencv-python-headless")
WALL_CLOCK = ("seconds", "time", "steps_per_second")
#: These have no run for each algorithm. `combinations` has a few for those that touch learning.
NOT_VARIED = (
    *("obs_columns", "action_columns", "reward_column", "episode_column", "terminated_column"),
    *("truncated_column", "holdout", "holdout_interval"),
    "backend",
    "gpu",
    "device",
    "precision",
    "compile",
    "render",
    "threads",
    "workers",
    "collectors",
    "collector_steps",
    "policy_lag",
    "address",
    "checkpoint_interval",
    "checkpoint_minutes",
    "max_minutes",
    "stop_at_return",
    "patience",
    "track",
)


class MirroredPainter(Painter):
    """It has both pictures and symmetries: a mirror swaps its two actions."""

    def __init__(self):
        super().__init__()
        cells, actions = np.arange(36).reshape(6, 6), np.arange(2)
        self.symmetries = [(cells.ravel(), actions), (cells[:, ::-1].ravel(), actions[::-1])]


# The runs. Only the working tree lists them.


def errand(actions="discrete", **kwargs):
    """It has masks unless its actions are continuous, and with a camera it shows a Dict."""
    return {"env": "memory_envs:Errand", "env_kwargs": {"actions": actions, **kwargs}}


def combinations():
    """Yield what the runs are about, their algorithms, and their settings.

    A `dataset` of True stands for random play in the run's environment.
    """
    from short_runs import CONTINUOUS_GOALS, EVALUATED, GOALS, PENDULUM, PIXELS

    lstm = {"recurrent": "lstm", "recurrent_size": 6, "sequence_length": 4}
    normalized, prioritized = {"normalize_obs": True}, {"prioritized": True}
    shifted, recorded = {"random_shift": 1}, {"dataset": True}
    bits = {"env": "examples.bit_flipping:BitFlipping", "env_kwargs": {"bits": 3}}

    remote = {"collectors": 2, "num_envs": 4}
    brief = remote | {"collector_steps": 3}
    yield "collectors", "dqn bootstrapped_dqn td7 sac r2d2", brief
    yield "collectors ou", "ddpg", brief | {"noise": "ou"}
    yield "collectors", "ppo pqn", remote | {"rollout_steps": 20}
    yield "collectors recurrent", "ppo", remote | lstm | {"rollout_steps": 20}

    yield "workers", "dqn sac ppo r2d2", {"workers": 2}
    yield "workers masks", "dqn", errand() | {"workers": 2}
    yield "workers hindsight", "dqn", bits | {"workers": 2, "hindsight": "future"}

    yield "recurrent masks", "ppo a2c pqn r2d2", lstm | errand()
    yield "recurrent dict", "ppo pqn r2d2", lstm | errand(camera=True)
    yield "recurrent composite", "ppo a2c", lstm | errand("composite")
    yield "recurrent normalized", "ppo a2c pqn", lstm | normalized | {"normalize_rewards": True}
    yield "recurrent random_shift", "ppo a2c pqn r2d2", lstm | PIXELS | shifted
    yield "recurrent noise_correlation", "ppo a2c", lstm | PENDULUM | {"noise_correlation": 0.3}

    for names, goals in (("dqn", bits), ("c51", GOALS), ("sac", CONTINUOUS_GOALS)):
        for strategy, n_step in itertools.product(("future", "final", "episode"), (1, 3)):
            settings = goals | {"hindsight": strategy, "n_step": n_step}
            yield f"hindsight {strategy} n_step={n_step}", names, settings
        yield "hindsight prioritized", names, goals | {"hindsight": "future"} | prioritized
        yield "hindsight normalized", names, goals | {"hindsight": "future"} | normalized
    relabelled = bits | {"hindsight": "future"} | recorded
    yield "hindsight dataset", "dqn", relabelled | {"buffer_size": 200}
    yield "hindsight dataset", "cql bc", relabelled

    yield "dataset prefill", "dqn c51 bootstrapped_dqn sac ddpg", recorded | {"update_start": 50}
    yield "dataset prioritized normalized", "dqn sac", recorded | prioritized | normalized
    yield "dataset prioritized normalized", "cql iql td3_bc", prioritized | normalized
    yield "dataset continuous normalized", "bc", PENDULUM | normalized
    yield "dataset masks", "dqn cql bc", errand() | recorded

    yield "masks", "dqn bootstrapped_dqn c51 qr_dqn iqn rainbow lookahead pqn a2c ppo", errand()
    yield "masks munchausen", "dqn", errand() | {"munchausen": True}
    yield "composite", "a2c ppo", errand("composite")
    yield "dict", "dqn rainbow pqn ppo", errand(camera=True)
    yield "dict continuous", "ppo ddpg sac td7 crossq iql", errand("continuous", camera=True)
    yield "dict normalized random_shift", "dqn ppo", errand(camera=True) | normalized | shifted

    mirrored = {"env": "compare_revisions:MirroredPainter", "env_kwargs": None, "symmetries": True}
    yield "symmetries random_shift", "dqn rainbow lookahead cql", mirrored | shifted

    yield "set_lr", "dqn r2d2 lookahead afterstate pqn ppo sac td7 iql", {"callback": True}
    evaluated = EVALUATED | {"evaluate_interval": 30, "evaluate_epsilon": 0.5}
    names = "dqn bootstrapped_dqn iqn rainbow r2d2 lookahead pqn"
    yield "evaluate_epsilon masks", names, evaluated | errand()


def torch_runs():
    from short_runs import short

    for name in ("sac", "td3", "dqn"):
        yield f"{name} compile", name, short(name, compile=True)


def runs_of_both_backends():
    from recorded import random_play
    from short_runs import before_and_after, short

    from twinrl.algorithms import ALGORITHMS, find
    from twinrl.common.agents.applicability import listed_settings

    for name in ALGORITHMS:
        for setting in listed_settings(find(name)):
            if setting == "vectorize" and find(name).action_kinds[0] != "discrete":
                continue
            if setting not in NOT_VARIED:
                yield f"{name} {setting}", name, before_and_after(name, setting)[1]
    for about, names, given in combinations():
        for name in names.split():
            settings = short(name, **given)
            if settings.get("dataset") is True:
                dataset = random_play(settings["env"], env_kwargs=settings["env_kwargs"])
                settings["dataset"] = dataset
            yield f"{name} {about}", name, settings


def list_runs(extra):
    """By label, each run's algorithm and settings, with those of `extra` that it has."""
    from twinrl.algorithms import find
    from twinrl.common.agents.applicability import listed_settings

    shared, runs = list(runs_of_both_backends()), {}
    for backend, listed in (("torch", [*shared, *torch_runs()]), ("nnabla", shared)):
        for label, name, settings in listed:
            known = listed_settings(find(name))
            given = {key: value for key, value in extra.items() if key in known}
            assert f"{label} {backend}" not in runs, f"two runs are labelled {label}"
            runs[f"{label} {backend}"] = name, settings | given | {"backend": backend}
    return runs


# Playing. Either tree does it, so it may use only the public API and the stored files.


def digest(value):
    def plain(x):
        return hashlib.sha256(x).hexdigest() if isinstance(x, bytes) else [str(x.dtype), x.tolist()]

    text = json.dumps(value, default=plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def timeless(state):
    if not isinstance(state, dict):
        return state
    return {key: timeless(value) for key, value in state.items() if key not in WALL_CLOCK}


def stored(run):
    """What the run folder holds, by the names that the report uses."""
    from twinrl.common.runs.checkpoint import load_checkpoint

    found = {f"weights {path.stem}": load_file(path) for path in run.glob("*.safetensors")}
    checkpoint = timeless(load_checkpoint(run / "checkpoint"))
    found |= {f"agent {part}": state for part, state in checkpoint.pop("agent").items()}
    found |= {f"checkpoint {key}": state for key, state in checkpoint.items()}
    for line in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
        for name in line.keys() - {"step", *WALL_CLOCK}:
            found.setdefault(f"metric {name}", []).append([line["step"], line[name]])
    return found


def answers(agent):
    """What the agent says over a few steps of play, and how it evaluates."""
    from twinrl.errors import UsageError

    found, state = {}, agent.actor_state()

    def ask(name, method, *args, **kwargs):
        try:
            answer = getattr(agent, method)(*args, state=state, **kwargs)
        except UsageError:
            return
        found.setdefault(name, []).append(answer)

    with agent.make_env() as env:
        obs, info = env.reset(seed=0)
        for _ in range(4):
            mask = info.get("action_mask")
            for method in ("action_probabilities", "state_values"):
                ask(method, method, obs, mask)
            if hasattr(agent, "q_values"):
                # It once took no mask.
                takes_mask = "mask" in inspect.signature(agent.q_values).parameters
                ask("q_values", "q_values", obs, *[mask] if takes_mask else [])
            ask("act sampled", "act", obs, mask, sample=True)
            action = agent.act(obs, mask, state=state)
            found.setdefault("act best", []).append(action)
            obs, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                obs, info = env.reset()
    evaluation = agent.evaluate(2)
    return found | {"evaluate": [evaluation.episodes, evaluation.capped]}


def steer(event):
    if event.step >= 30:
        event.set_lr(1 / event.step)


def play(name, settings, left_open):
    """The digests of one run. They are empty if this tree lacks the algorithm or a setting."""
    from twinrl.algorithms import ALGORITHMS, find

    callbacks = [steer] if settings.pop("callback", False) else []
    if name not in ALGORITHMS or settings.keys() - find(name).config_type.__dataclass_fields__:
        return {}
    with ExitStack() as stack:
        run = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        agent = find(name)(**settings)
        # Ray lasts while any agent has collectors, so the first such agent keeps it for the rest.
        starts_ray = settings.get("collectors") and "ray" not in sys.modules
        (left_open if starts_ray else stack).enter_context(agent)
        agent.train(logdir=run, quiet=True, callbacks=callbacks)
        return {kind: digest(value) for kind, value in (stored(run) | answers(agent)).items()}


def play_all(runs):
    """With whichever twinrl is first on the path. `runs` are by the file for their result."""
    with ExitStack() as left_open:
        for file, (name, settings) in runs.items():
            try:
                result = play(name, settings, left_open)
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {error}"}
            partial = Path(f"{file}.{os.getpid()}")
            partial.write_text(json.dumps(result))
            partial.replace(file)


# Comparing.


def git(*args):
    return subprocess.run(["git", *args], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def lay_out(commit, folder):
    """As the package that setup.cfg describes. Without a commit, copy the working tree."""
    folder.mkdir()
    if commit:
        archive = git("archive", commit, *FOLDERS)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    else:
        for name in FOLDERS:
            shutil.copytree(ROOT / name, folder / name)
    (folder / "api").rename(folder / "twinrl")
    for name in FOLDERS[1:]:
        shutil.move(folder / name, folder / "twinrl")
    return folder


def circumstances():
    """All that a result depends on, but for the commit and the run."""
    playing = (MirroredPainter, digest, timeless, stored, answers, steer, play)
    code = [inspect.getsource(x) for x in playing]
    code += [(ROOT / name).read_text() for name in ENVIRONMENTS]
    versions = {x.name: x.version for x in importlib.metadata.distributions()}
    processor = [platform.machine(), np.core._multiarray_umath.__cpu_features__]
    return digest([code, WALL_CLOCK, [versions.get(name) for name in LIBRARIES], processor])


def key_of(run, shared):
    """A dataset counts by its contents, since it is recorded into a new folder each time."""
    name, settings = run
    if dataset := settings.get("dataset"):
        files = sorted(Path(dataset).rglob("*.hdf5")) or [Path(dataset)]
        settings = settings | {"dataset": [path.read_bytes() for path in files]}
    return digest([shared, name, settings])


def read_result(file):
    return json.loads(file.read_text()) if file.exists() else {"error": "it was not played"}


def batches(runs, jobs):
    """Share the runs out among processes. One has all with collectors, so Ray starts once."""
    remote = {file: run for file, run in runs.items() if run[1].get("collectors")}
    local = [(file, run) for file, run in runs.items() if file not in remote]
    return [x for x in (remote, *(dict(local[job::jobs]) for job in range(jobs))) if x]


def play_in_a_process(tree, runs):
    """If the process dies, that is the result of the run it was in, and another goes on."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree), str(ROOT)])}
    while runs:
        with tempfile.NamedTemporaryFile("w", dir=tree) as listing:
            listing.write(json.dumps({str(file): run for file, run in runs.items()}))
            listing.flush()
            command = [sys.executable, Path(__file__).resolve(), "--play", listing.name]
            status = subprocess.run(command, env=variables, cwd=tree).returncode
        left = [file for file in runs if not file.exists()]
        if left:
            left[0].write_text(json.dumps({"error": f"its process ended with status {status}"}))
        # An interrupt, or a tree that cannot be imported, would end every later process too.
        is_hopeless = status == -signal.SIGINT or (status == 1 and len(left) == len(runs))
        runs = {} if is_hopeless else {file: runs[file] for file in left[1:]}


def results(runs, commit, jobs):
    """By label, the result of the commit and that of the working tree."""
    shared = circumstances()
    names = {label: f"{key_of(run, shared)}.json" for label, run in runs.items()}
    kept = CACHE / commit
    kept.mkdir(parents=True, exist_ok=True)
    for name in names.values():
        # An error may have been the machine's.
        if "error" in read_result(kept / name):
            (kept / name).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        fresh, work = Path(folder), []
        for revision, place in ((commit, kept), (None, fresh)):
            due = {place / names[x]: run for x, run in runs.items()}
            due = {file: run for file, run in due.items() if not file.exists()}
            print(f"{len(due):,} runs to play with {revision or 'the working tree'}", flush=True)
            tree = lay_out(revision, fresh / (revision or "working"))
            work += [(tree, batch) for batch in batches(due, jobs)]
        list(pool.map(lambda job: play_in_a_process(*job), work))
        return {x: (read_result(kept / y), read_result(fresh / y)) for x, y in names.items()}


def report(found, revision):
    """Print what differs, and return whether nothing does."""
    different = lacking = failing = 0
    for label, (then, now) in sorted(found.items()):
        if not now:
            now = {"error": "the algorithm or a setting does not exist"}
        if "error" in now and now == then:
            print(f"{label}: fails in both: {now['error']}")
            failing += 1
        elif "error" in now or "error" in then:
            for side, result in ((revision, then), ("the working tree", now)):
                if "error" in result:
                    print(f"{label}: fails in {side}: {result['error']}")
            different += 1
        elif not then:
            lacking += 1
        elif now != then:
            notes = dict.fromkeys(now.keys() - then.keys(), " (new)")
            notes |= dict.fromkeys(then.keys() - now.keys(), " (gone)")
            kinds = sorted(kind for kind in now | then if now.get(kind) != then.get(kind))
            print(f"{label}: {', '.join(kind + notes.get(kind, '') for kind in kinds)}")
            different += 1
    print(f"{different:,} of {len(found) - lacking - failing:,} runs differ from {revision}")
    if lacking or failing:
        print(f"Not compared: {lacking:,} that it lacks a setting for, {failing:,} that both fail")
    return not different and not failing


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--only", type=re.compile, default="", help="a regex to find in labels")
    parser.add_argument("--set", type=json.loads, default={}, help="settings for all, as JSON")
    parser.add_argument("--jobs", type=int, default=2, help="processes that play at once")
    parser.add_argument("--play", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.play:
        play_all(json.loads(args.play.read_text()))
        return
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    commit = git("rev-parse", "--verify", f"{args.revision}^{{commit}}").decode().strip()
    sys.path.append(str(ROOT))  # For the examples' environments.
    runs = {label: run for label, run in list_runs(args.set).items() if args.only.search(label)}
    if not runs:
        parser.error("--only matches no run")
    sys.exit(0 if report(results(runs, commit, args.jobs), args.revision) else 1)


if __name__ == "__main__":
    main()
