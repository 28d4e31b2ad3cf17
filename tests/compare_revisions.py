"""Checks that the working tree trains as an earlier commit did, bit for bit.

Each algorithm makes a short run for each of its settings, on both backends and with both trees.
The last bits depend on the processor, so both sides are run here rather than recorded.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOT_VARIED = (
    "backend",
    "gpu",
    "device",
    "precision",
    "render",
    "threads",
    "workers",
    "collectors",
    "collector_steps",
    "address",
    "checkpoint_interval",
    "checkpoint_minutes",
    "max_minutes",
    "stop_at_return",
    "patience",
    "track",
)


def list_runs(extra):
    from short_runs import before_and_after

    from twinrl.algorithms import ALGORITHMS, find

    runs = {}
    for name in ALGORITHMS:
        algorithm = find(name)
        known = [field.name for field in dataclasses.fields(algorithm.config_type)]
        given = {key: value for key, value in extra.items() if key in known}
        for setting in known:
            if setting in (*NOT_VARIED, *algorithm.unused_settings):
                continue
            if setting == "dataset" and not algorithm.takes_datasets:
                continue
            if setting == "vectorize" and "discrete" not in algorithm.action_kinds:
                continue
            for backend in ("torch", "nnabla"):
                settings = before_and_after(name, setting)[1] | given | {"backend": backend}
                runs[f"{name} {setting} {backend}"] = name, settings
    return runs


def digest(value):
    def plain(x):
        return hashlib.sha256(x).hexdigest() if isinstance(x, bytes) else [str(x.dtype), x.tolist()]

    return hashlib.sha256(json.dumps(value, default=plain, sort_keys=True).encode()).hexdigest()


def play(runs):
    """With whichever twinrl is first on the path."""
    import toy_envs  # noqa: F401  Registers them.
    from safetensors.numpy import load_file

    from twinrl.algorithms import ALGORITHMS, find

    results = {}
    for label, (name, settings) in runs.items():
        if name not in ALGORITHMS:
            continue
        if not settings.keys() <= find(name).config_type.__dataclass_fields__.keys():
            continue
        with tempfile.TemporaryDirectory() as run:
            agent = find(name)(**settings)
            agent.train(logdir=run, quiet=True)
            lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
            results[label] = {
                "weights": digest(load_file(Path(run, "model.safetensors"))),
                "checkpoint": digest(agent.state()),
                "metrics": digest([line | {"time": 0, "steps_per_second": 0} for line in lines]),
            }
    return results


def check_out(revision, folder):
    """Lay the commit out as the package that setup.cfg describes."""
    archive = subprocess.run(
        ["git", "archive", revision], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "api").rename(folder / "twinrl")
    for name in ("algorithms", "backends", "cli", "common"):
        shutil.move(folder / name, folder / "twinrl")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--only", default="", help="runs whose label holds this text")
    parser.add_argument("--set", type=json.loads, default={}, help="settings for all, as JSON")
    parser.add_argument("--play", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.play:
        print(json.dumps(play(json.loads(args.play.read_text()))))
        return
    runs = {label: run for label, run in list_runs(args.set).items() if args.only in label}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        check_out(args.revision, folder)
        (folder / "runs.json").write_text(json.dumps(runs))
        command = [sys.executable, __file__, "--play", folder / "runs.json"]
        variables = os.environ | {"PYTHONPATH": name}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as earlier:
            now, then = play(runs), json.load(earlier.stdout)
    different = 0
    # A setting that the earlier commit lacks cannot be compared.
    for label in then:
        if kinds := [kind for kind in now[label] if now[label][kind] != then[label][kind]]:
            print(f"{label}: {', '.join(kinds)}")
            different += 1
    print(f"{different:,} of {len(then):,} runs differ from {args.revision}")
    sys.exit(1 if different else 0)


if __name__ == "__main__":
    main()
