import tracemalloc

import numpy as np

from twinrl.backends import Spec
from twinrl.common.memory.columns import Columns


def test_a_full_buffer_of_frames_stops_growing():
    spec = Spec((4, 84, 84), "uint8")
    columns, rng = Columns(100, {"obs": spec, "next_obs": spec}), np.random.default_rng(0)

    def memory_after(steps):
        # Noise does not compress, so each frame that is kept too long adds 7 kB.
        frames = rng.integers(256, size=(steps + 4, 84, 84), dtype=np.uint8)
        for i in range(steps):
            columns.add({"obs": frames[i : i + 4], "next_obs": frames[i + 1 : i + 5]})
        del frames
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        full, later = memory_after(700), memory_after(700)
    finally:
        tracemalloc.stop()
    assert full > 100 * 84 * 84
    assert later - full < 50_000
