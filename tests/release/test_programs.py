"""Programs that were written for commit 8d6e9c9. They change only with the changelog's steps."""

from pathlib import Path

import pytest
from numpy.testing import assert_equal
from safetensors.numpy import load_file

HERE = Path(__file__).parent
SMALL = "--hidden 8 --batch-size 8 --num-envs 2 --evaluate-episodes 2 --evaluate-max-steps 9"


@pytest.mark.parametrize(
    "program",
    [
        "released_mellowmax.py --env CartPole-v1 --update-start 20",
        "released_kit.py:Weighted --env Pendulum-v1 --rollout-steps 16",
        "released_kit.py:Smoothed --env Pendulum-v1 --update-start 20",
    ],
)
def test_an_algorithm_written_with_the_kit_trains_and_resumes(twinrl, backend_name, program):
    train = f"{HERE}/{program} {SMALL} --backend {backend_name}"
    assert twinrl(f"{train} --final-step 60 --logdir whole").status == 0
    assert twinrl(f"{train} --final-step 33 --logdir run").status == 0
    assert twinrl("resume run --final-step 60").status == 0
    assert '"loss"' in Path("run/metrics.jsonl").read_text()
    assert_equal(load_file("run/model.safetensors"), load_file("whole/model.safetensors"))
