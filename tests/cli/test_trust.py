"""Code that a run folder names, or merely holds."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from user_envs import trained

import twinrl as package
from twinrl.errors import UsageError

CODE = """
import pathlib
import gymnasium
from toy_envs import one_layer as network
from twinrl.algorithms.dqn import DQN
from user_envs import Coin as env

pathlib.Path({marker!r}).touch()
eval_env, wrapper = env, gymnasium.Wrapper

class source(DQN):
    pass
"""
SETTINGS = ["source", "env", "eval_env", "wrapper", "network"]


@pytest.fixture(autouse=True)
def _leave_no_modules(monkeypatch):
    # `python -m pytest` adds the checkout, whose logs/ would be imported in place of the test's.
    monkeypatch.setattr(sys, "path", [x for x in sys.path if not Path(x, "logs").exists()])
    yield
    for name in [x for x in sys.modules if x.partition(".")[0] in ("brought", "logs")]:
        del sys.modules[name]


@pytest.fixture
def marker(tmp_path):
    trained("dqn", "CoinToss-v0", 30, "logs/run", network="toy_envs:one_layer")
    return tmp_path / "marker"


def name_in_config(setting, module):
    file, name = Path("logs/run/config.json"), f"{module}:{setting}"
    config = json.loads(file.read_text())
    place = config if setting == "source" else config["settings"]
    place[setting] = [name] if setting == "wrapper" else name
    file.write_text(json.dumps(config))


def test_a_file_in_the_working_folder_stands_in_for_no_package(marker):
    for name in ("brotli", "zopfli", "matplotlib", "unicodedata2"):
        Path(f"logs/run/{name}.py").write_text(f"open({str(marker)!r}, 'w')")
    script = shutil.which("twinrl", path=Path(sys.executable).parent)
    for program in ([script], [sys.executable, "-m", "twinrl"]):
        subprocess.run([*program, "plot", ".", "--output", "a.pdf"], cwd="logs/run", check=True)
    assert not marker.exists()


from_inside_and_outside = pytest.mark.parametrize(
    ("working_folder", "run", "module"),
    [("logs/run", ".", "brought"), (".", "logs/run", "logs.run.brought")],
)


@pytest.mark.parametrize("setting", SETTINGS)
@from_inside_and_outside
def test_code_inside_a_run_needs_trust(
    twinrl, marker, monkeypatch, setting, working_folder, run, module
):
    Path("logs/run/brought.py").write_text(CODE.format(marker=str(marker)))
    name_in_config(setting, module)
    monkeypatch.chdir(working_folder)
    for line in (f"eval {run}", f"resume {run}", f"export {run} --format h5 --output w.h5"):
        status, _, err = twinrl(line)
        assert (status, "brought.py" in err, "--trust" in err) == (2, True, True)
    assert not marker.exists()
    assert (twinrl(f"eval {run} --trust").status, marker.exists()) == (0, True)


@from_inside_and_outside
def test_plots_and_reports_run_no_code(twinrl, marker, monkeypatch, working_folder, run, module):
    Path("logs/run/brought.py").write_text(CODE.format(marker=str(marker)))
    for setting in SETTINGS:
        name_in_config(setting, module)
    monkeypatch.chdir(working_folder)
    assert twinrl(f"plot {run} --output a.png").status == twinrl(f"report {run}").status == 0
    assert not marker.exists()


@pytest.mark.parametrize(
    "path", ["logs/run/brought.py", "link/brought.py", "logs/../logs/run/brought.py"]
)
def test_so_does_a_source_file_however_it_is_named(marker, path):
    Path("logs/run/brought.py").write_text(CODE.format(marker=str(marker)))
    Path("link").symlink_to("logs/run")
    name_in_config("source", path)
    with pytest.raises(UsageError, match="trust=True"):
        package.load("logs/run")
    assert not marker.exists()
    assert package.resume("logs/run", trust=True, quiet=True).name == "source"


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_users_other_files_are_named(twinrl, marker, caplog, setting):
    Path("brought.py").write_text(CODE.format(marker=str(marker)))
    name_in_config(setting, "brought")
    assert (twinrl("eval logs/run").status, marker.exists()) == (0, True)
    assert caplog.messages == [f"logs/run uses the code in {Path('brought.py').resolve()}"]


@pytest.mark.parametrize("name", ["os:mkdir", "gymnasium.envs.registration:importlib.os.mkdir"])
def test_a_run_cannot_call_python_itself_with_its_keywords(twinrl, marker, name):
    file = Path("logs/run/config.json")
    config = json.loads(file.read_text())
    config["settings"] |= {"env": name, "env_kwargs": {"path": str(marker)}}
    file.write_text(json.dumps(config))
    assert (twinrl("eval logs/run").status, marker.exists()) == (2, False)
