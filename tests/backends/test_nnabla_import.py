import sys

import pytest

from twinrl.backends import get_backend


@pytest.mark.nnabla
def test_nnabla_is_loaded_once_and_stays_usable():
    get_backend("nnabla")
    import nnabla as nn

    # Operators import nnabla's modules from compiled code, by a relative name first.
    doubled = nn.Variable((1,)) * 2
    with nn.auto_forward(False):
        assert doubled.parent.name == "MulScalar"
    assert not [name for name in sys.modules if name.startswith("nnabla.nnabla.")]
