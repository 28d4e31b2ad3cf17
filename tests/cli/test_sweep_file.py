import json
import shutil
from pathlib import Path

import pytest
from recorded import random_play

BASE = 'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\n'
ROOT = Path(__file__).parents[2]


def dry_run(twinrl, text, name="sweep.toml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return twinrl(f"sweep '{name}' --dry-run --storage out")


def names(result):
    return [line.split()[0] for line in result.out.splitlines()[:-1]]


def test_a_dry_run_lists_every_combination_and_writes_nothing(twinrl):
    text = """
        envs = ["CartPole-v1", "Acrobot-v1"]
        seeds = 3
        flags = { final-step = 1e3, lr = 0.5 }
        [[runs]]
        algorithms = ["dqn", "c51"]
        grid = { lr = [1e-3, 1e-4], hidden = [[8], [8, 8]] }
        [[runs]]
        algorithms = "sac"
        envs = "Pendulum-v1"
        seeds = [7]
    """
    result = dry_run(twinrl, text)
    assert len(set(names(result))) == 2 * 3 * 2 * 2 * 2 + 1
    assert result.out.count("final_step=1000 lr=0.0001 hidden=[8, 8]") == 12
    assert result.out.splitlines()[-2].endswith("_seed7 final_step=1000 lr=0.5")
    assert not Path("out").exists()


def test_a_trial_keeps_its_folder_unless_its_settings_change(twinrl):
    (first,) = names(dry_run(twinrl, BASE + "flags = { lr = 0.1, final_step = 1000 }"))
    wider = BASE + "seeds = 2\nflags.final-step = 1e3\ngrid.lr = [0.1, 0.2]"
    assert first in names(dry_run(twinrl, wider))
    assert first not in names(dry_run(twinrl, BASE + "flags = { lr = 0.1, final_step = 1001 }"))


def test_the_machine_that_plans_needs_no_compiler_and_no_bf16(twinrl, monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    text = (
        'algorithms = ["dqn"]\nenvs = ["CartPole-v1"]\n[flags]\ncompile = true\nprecision = "bf16"'
    )
    assert "1 of 1 trials" in dry_run(twinrl, text).out


def test_a_file_as_windows_saves_it_is_the_same_file(twinrl):
    saved = ("# é\n" + BASE).replace("\n", "\r\n").encode("utf-8-sig")
    assert dry_run(twinrl, saved, "実験 1.toml") == dry_run(twinrl, BASE)


def test_paths_in_the_file_start_at_its_folder(twinrl):
    Path("plans").mkdir()
    Path("plans/mine.py").write_bytes((ROOT / "examples/mellowmax.py").read_bytes())
    text = 'algorithms = ["mine.py"]\nenvs = ["CartPole-v1"]\nstorage = "out"\ngrid.omega = [1]'
    Path("plans/a.toml").write_text(text)
    out = twinrl("sweep plans/a.toml --dry-run").out
    assert out.startswith("mellowmax_CartPole-v1_torch_")
    assert out.endswith(f"in {Path('plans/out').resolve()}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "seed = [1]", "seed: unknown key; did you mean seeds?"),
        (BASE + "lr = 0.1", "lr: unknown key; an algorithm's flags go under [flags]"),
        (
            BASE + "[grid]\ngama = [0.9]",
            "grid.gama: dqn has no setting 'gama'; did you mean gamma?",
        ),
        (BASE + "[grid]\nlr = [0.1, -1]", "grid.lr: --lr must be above 0, not -1"),
        (BASE + "[grid]\nlr = 0.1", "grid.lr: must be a list"),
        (BASE + "[grid]\nlr = [0.1, 1e-1]", "grid.lr: lists a value twice"),
        (BASE + "[flags]\nlr = [0.1, 0.2]", "flags.lr: --lr must be a finite number"),
        (BASE + "[flags]\nlr = 1979-05-27", "flags.lr: --lr must be a finite number"),
        (BASE + "[flags]\nseeds = 3", "flags.seeds: set seeds, above [flags]"),
        (BASE + "[flags]\nthreads = 3", "flags.threads: set cpus"),
        (BASE + "flags.lr = 1\ngrid.lr = [2]", "grid.lr: is also given as flags.lr"),
        (BASE + "grid.batch_size = [8, 1e6]", "grid.batch_size = 1000000.0: --buffer-size"),
        (BASE + 'flags.network = "absent:f"', "cannot import the network absent:f"),
        (BASE + "[[runs]]\n[[runs]]\nseeds = [-1]", "[[runs]] 2, seeds: --seed must be at least 0"),
        (BASE + "[runs]", "double brackets"),
        (BASE + 'backends = ["pytorch"]', "backends: --backend must be torch or nnabla"),
        (BASE + "cpus = 0", "cpus: must be a whole number"),
        (BASE + "gpus = 2", "gpus: must be 0, 1 or a share"),
        (BASE + "seeds = 0", "for that one seed, write [0]"),
        (BASE + "seeds = 99999999999", "limit of 100,000"),
        (
            BASE + "seeds = 50001\ngrid.lr = [1, 2]",
            "100,002 runs or more, and the limit is 100,000",
        ),
        (BASE.replace("dqn", "dqnn"), "algorithms: unknown algorithm 'dqnn'; did you mean dqn?"),
        (BASE.replace("dqn", "td3"), "td3 with envs = 'CartPole-v1': CartPole-v1 has the action"),
        (BASE.replace("CartPole", "CartPol"), "Did you mean: `CartPole`"),
        (BASE.replace('"', "”"), "(at line 1, column 15)"),
        (BASE.encode("utf-16"), "save it as UTF-8"),
        ("", "algorithms is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(twinrl, text, message):
    result = dry_run(twinrl, text)
    assert result.status == 2
    assert result.err.startswith("twinrl sweep: error: sweep.toml: ")
    assert message in result.err


def test_a_dataset_is_found_from_the_files_folder(twinrl):
    Path("elsewhere").mkdir()
    shutil.copytree(random_play("CartPole-v1"), "elsewhere/play")
    text = 'algorithms = ["bc", "cql"]\nenvs = ["CartPole-v1", "none"]\nflags.dataset = "play"'
    result = dry_run(twinrl, text, "elsewhere/sweep.toml")
    assert result.out.count(json.dumps(str(Path("elsewhere/play").absolute()))) == 4
