import shutil
from pathlib import Path

import pytest
from recorded import OFFLINE, random_play

from twinrl.algorithms import ALGORITHMS, find


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_is_drawn_with_shapes(twinrl, name):
    env, width = ("CartPole-v1", 4) if "discrete" in find(name).action_kinds else ("Pendulum-v1", 3)
    source = f"--dataset {random_play(env)}" if name in OFFLINE else f"--env {env}"
    source += " --wrapper toy_envs:Foretelling" if name == "afterstate" else ""
    status, out, _ = twinrl(f"graph {name} {source} --batch-size 7")
    assert status == 0
    rows = "7, 29" if name == "r2d2" else "7"
    assert f'label="obs\\nfloat32 ({rows}, {width})"' in out
    assert "-> u0_loss" in out


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_picture(twinrl):
    assert twinrl("graph c51 --env CartPole-v1 --output graph.svg").status == 0
    assert ">scatter_add<" in Path("graph.svg").read_text()


def test_without_graphviz_only_text_is_written(twinrl, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, err = twinrl("graph dqn --env CartPole-v1 --output graph.png")
    assert (status, "Install graphviz" in err) == (2, True)
    assert twinrl("graph dqn --env CartPole-v1 --output graph.dot").status == 0
    assert [path.name for path in Path().iterdir()] == ["graph.dot"]
