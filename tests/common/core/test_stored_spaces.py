import json

import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import SPACES

from twinrl.common.core.stored_spaces import describe, difference, rebuild

STORED = {name: space for name, space in SPACES.items() if name not in ("text", "sequence")} | {
    "uneven bounds": spaces.Box(np.float32([[-np.inf, 0.1]]), np.float32([[1e-9, np.inf]])),
    "largest integers": spaces.Box(-(2**63), 2**63 - 2, (2,), np.int64),
    "starts": spaces.MultiDiscrete([2, 3], np.int8, start=[-1, 4]),
    "unsorted keys": spaces.Dict([(key, spaces.Discrete(2)) for key in ("z", 3, ("a", 1), "$")]),
}


@pytest.mark.parametrize("name", STORED)
def test_a_space_comes_back_from_strict_json_and_differs_from_every_other(name):
    space = STORED[name]
    rebuilt = rebuild(json.loads(json.dumps(describe(space), allow_nan=False)))
    assert (rebuilt, difference(space, rebuilt)) == (space, None)
    assert [key for key, other in STORED.items() if not difference(rebuilt, other)] == [name]


def test_a_difference_names_its_place():
    first, second = (spaces.Dict(arm=spaces.Tuple([spaces.Discrete(n)])) for n in (2, 3))
    assert difference(first, second) == "has n = 3 at ['arm'][0], not 2"
