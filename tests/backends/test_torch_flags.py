"""The flags of the program around twinrl neither reach its arithmetic nor are changed by it."""

import pytest
import torch

from twinrl.backends.torch import flags


@pytest.fixture
def _hasty_host():
    torch.set_float32_matmul_precision("medium")
    torch.backends.cudnn.benchmark = True
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.benchmark = False


def now():
    cudnn = torch.backends.cudnn
    return torch.get_float32_matmul_precision(), cudnn.allow_tf32, cudnn.benchmark


@pytest.mark.usefixtures("_hasty_host")
def test_they_are_set_around_its_calls_and_put_back(make_backend):
    for own in (make_backend("torch").own_threads, flags.exact):
        with own():
            assert (now(), flags.are_exact_on_cpu()) == (("highest", False, False), True)
        assert (now(), flags.are_exact_on_cpu()) == (("medium", True, True), False)
