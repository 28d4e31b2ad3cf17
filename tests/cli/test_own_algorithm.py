import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_equal
from safetensors.numpy import load_file

import twinrl as library
from twinrl.algorithms import find
from twinrl.backends import Function, Spec

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "mellowmax.py"
SHORT = "--env CartPole-v1 --update-start 50 --omega 3 --evaluate-interval 0"


def test_the_example_is_short_and_imports_only_public_names():
    text = EXAMPLE.read_text()
    assert len(text.splitlines()) < 60
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    public = {"dataclasses", "twinrl", "twinrl.backends"}
    assert {node.module for node in imports} == public
    assert text in (ROOT / "docs" / "your-own-algorithm.md").read_text()


def test_mellowmax_on_worked_numbers(backend):
    mellowmax = sys.modules[find(str(EXAMPLE)).__module__].mellowmax
    inputs = {"values": Spec((1, 3)), "legal": Spec((1, 3), "bool")}
    function = Function(backend, lambda values, legal: mellowmax(values, legal, 2), inputs)
    # log((1 + 7) / 2) / 2
    found = function(values=[[0, 50, np.log(7) / 2]], legal=[[True, False, True]])
    assert_allclose(found, [np.log(2)], rtol=1e-5)


def test_from_its_own_file_it_trains_resumes_and_exports(twinrl, backend_name, tmp_path):
    # The name of a module that is already imported, in a folder that is not on the path.
    (tmp_path / "my idéa").mkdir()
    file = shutil.copy(EXAMPLE, tmp_path / "my idéa" / "random.py")
    flags = f"{SHORT} --backend {backend_name}"
    script = shutil.copy(EXAMPLE, tmp_path / "script.py")
    command = [sys.executable, script, *flags.split(), "--final-step", "150", "--logdir", "run"]
    subprocess.run(command, check=True)
    assert twinrl("resume run --final-step 300").status == 0
    assert twinrl(f"'{file}' {flags} --final-step 300 --logdir whole").status == 0
    assert_equal(load_file("run/model.safetensors"), load_file("whole/model.safetensors"))

    assert twinrl("export whole --format onnx --output policy.onnx").status == 0
    obs, agent = np.ones((2, 4), np.float32), library.load("run")
    exported = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": obs})[0]
    assert_allclose(exported, agent.q_values(obs), atol=1e-4)
    assert (agent.name, agent.config.omega) == ("mellowmax", 3)

    script.unlink()
    assert 'edit "source"' in twinrl("eval run").err


@pytest.mark.nnabla
def test_it_gets_a_parity_check(twinrl):
    assert "PASSED" in twinrl(f"parity {EXAMPLE} --env CartPole-v1 --free-updates 1").out


def test_a_built_in_script_is_not_taken_for_a_users_file(tmp_path):
    script = shutil.copy(ROOT / "algorithms" / "dqn.py", tmp_path)
    flags = ["--env", "CartPole-v1", "--final-step", "0", "--logdir", tmp_path / "run"]
    subprocess.run([sys.executable, script, *flags], check=True)
    assert json.loads((tmp_path / "run" / "config.json").read_text())["source"] is None


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("", "absent.py", "No such file"),
        ("", "mine.py", "defines no algorithm"),
        ("class A(DQN): pass", "mine.py:B", "defines no algorithm B"),
        ("class A(DQN): pass\nclass B(DQN): pass", "mine.py", "name one, as mine.py:A"),
        ("class A(kit.QAgent): pass", "mine.py", "A in mine.py must define loss"),
        ("", "no_such_module:A", "No module named"),
        ("", "twinrl.algorithms.dqm:DQN", "No module named 'twinrl.algorithms.dqm'"),
        ("", "PPO", "did you mean ppo?"),
    ],
)
def test_what_is_no_algorithm_is_refused_with_the_reason(twinrl, code, name, message):
    imports = "from twinrl import kit\nfrom twinrl.algorithms.dqn import DQN\n"
    Path("mine.py").write_text(imports + code)
    result = twinrl(f"{name} --env CartPole-v1")
    assert result.status == 2
    assert message in result.err
